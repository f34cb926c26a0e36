/* Exports and imports through memory, and the plain bytes inside an export's compression. */
#pragma once

#include "store/transfer.h"

int export_to_memory(struct store *store, struct checkpoint *checkpoint, bool with_image,
                     struct buffer *stream, struct error *err);

/* The store gets at most `piece` bytes at a time. */
struct checkpoint *import_from_memory(struct store *store, struct bytes stream, size_t piece,
                                      char name[NAME_SIZE], struct error *err);

struct buffer exported_unpack(struct bytes stream);
struct buffer exported_pack(struct bytes plain);

/* The value of the first frame of this type in the plain bytes; empty if there is none. */
struct bytes exported_frame(struct bytes plain, uint16_t type);

/* Gives an altered manifest the size and checksum that a forger would. */
void exported_reseal_manifest(struct bytes manifest);
