/* Help, made from the table of commands. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

void help_overview(FILE *out);
void help_usage(FILE *out, const struct command *command);
void help_command(FILE *out, const struct command *command);
