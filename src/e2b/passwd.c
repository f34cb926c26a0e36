#include "e2b/passwd.h"

#include <string.h>

enum {
    COLUMNS = 7,
    COLUMN_NAME = 0,
    COLUMN_UID = 2,
    COLUMN_HOME = 5,
};

const char *e2b_passwd_home(char *passwd, const char *user)
{
    for (char *line; (line = strsep(&passwd, "\r\n"));) {
        const char *columns[COLUMNS];

        for (size_t i = 0; i < COLUMNS; i++)
            columns[i] = line ? strsep(&line, ":") : "";
        if (*columns[COLUMN_HOME] == '/' &&
            (strcmp(columns[COLUMN_NAME], user) == 0 || strcmp(columns[COLUMN_UID], user) == 0))
            return columns[COLUMN_HOME];
    }
    return "/"; /* a number may have no entry, and the daemon refuses a name */
}
