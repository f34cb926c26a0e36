/* Reading a guest's /etc/passwd, which may hold anything. */
#pragma once

/*
 * Returns the home of the user with this name or number, or "/" if no entry gives an absolute one.
 * It cuts `passwd` up, and the result may point into it.
 */
const char *e2b_passwd_home(char *passwd, const char *user);
