/* The request fields that say what a sandbox or a pool is made from. */
#pragma once

#include "daemon/api/fields.h"
#include "daemon/source.h"

/* clang-format off */
#define SOURCE_FIELDS(request)                                                                     \
    {"image", FIELD_STRING, .target = &(request)->image},                                          \
    {"checkpoint", FIELD_STRING, .target = &(request)->checkpoint},                                \
    {"cpus", FIELD_U32, &(request)->shape.cpus, .min = 1, .max = SHAPE_MAX_CPUS},                  \
    {"memory_mib", FIELD_U32, &(request)->shape.memory_mib, .min = SHAPE_MIN_MEMORY_MIB,           \
     .max = SHAPE_MAX_MEMORY_MIB},                                                                 \
    {"disk_mib", FIELD_U32, &(request)->shape.disk_mib, .min = SHAPE_MIN_DISK_MIB,                 \
     .max = SHAPE_MAX_DISK_MIB}
/* clang-format on */
