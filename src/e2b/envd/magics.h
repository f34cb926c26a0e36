/*
 * The few lines of IPython's that code for E2B relies on: "!COMMAND", "%pip", "%cd" and
 * "%matplotlib". Only Python can tell such a line from one within a string, so a cell is first
 * tried as it is, and the line of its SyntaxError is rewritten.
 */
#pragma once

#include <stdint.h>

/* The code with Python for that line, from 1. NULL if it is none of those. The caller frees it. */
char *e2b_rewrite_magic(const char *code, int64_t line);
