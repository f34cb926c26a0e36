# The SDKs and other people's clients, against real guests. Their packages are cached outside the
# checkout; env/ lists them.

INTEGRATIONS = tests/integrations/env/path.sh node >/dev/null && \
	environment=$$(tests/integrations/env/path.sh python) && \
	HUTCH_BUILD=$(abspath $(BUILD)) "$$environment/bin/python" -m pytest tests/integrations

.PHONY: test-integrations test-integrations-long
test-integrations:
	@scripts/setup.sh build integrations
	@$(MAKE) -j$(JOBS) all
	@$(INTEGRATIONS) -m 'not long' --numprocesses 2 --dist loadfile $(PYTEST_FLAGS)

test-integrations-long:
	@scripts/setup.sh build integrations
	@$(MAKE) -j$(JOBS) all
	@$(INTEGRATIONS) -m long $(PYTEST_FLAGS)
