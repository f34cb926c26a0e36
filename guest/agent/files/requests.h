/* The handlers of requests about files. */
#pragma once

#include "agent/exchange.h"

exchange_handler serve_file_stat;
exchange_handler serve_file_list;
exchange_handler serve_file_make_folder;
exchange_handler serve_file_move;
exchange_handler serve_file_remove;
exchange_handler serve_file_change;
exchange_handler serve_file_read;
exchange_handler serve_file_write;
exchange_handler serve_file_watch;
exchange_handler serve_archive_read;
exchange_handler serve_archive_write;
exchange_handler serve_changes;
exchange_handler serve_root_read;
