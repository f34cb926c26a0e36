/* Carries a connection from the daemon to a TCP port on the guest's loopback, both ways. */
#pragma once

#include "agent/exchange.h"

exchange_handler serve_port_connect;
