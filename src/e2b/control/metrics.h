/* The last hour of each sandbox's metrics. The daemon has only the present, so they are kept here.
 */
#pragma once

/* A fiber that takes the samples. */
void e2b_metrics_collect(void *server);
