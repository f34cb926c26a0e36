// lint.sh puts these packages on NODE_PATH, which only require() consults.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" },
  },
  { files: ["guest/**/*.js"], languageOptions: { sourceType: "commonjs" } },
];
