/* The start of a connection: the guest's request, the policy's verdict, and the stream upstream. */
#pragma once

#include "gateway/connection.h"

/* Answers the guest either way. A refusal has been reported. */
bool admit_connection(struct connection *connection);
