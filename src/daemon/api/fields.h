/* Routes read their requests with this. */
#pragma once

#include "base/fields.h"
