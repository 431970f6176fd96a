/* report.h: the JSON of docs/json.md. Thread: loop. The caller deletes each result; NULL if memory is out. */
#pragma once

#include <cJSON.h>

#include "daemon/serve/service.h"

cJSON *xnnd_report_models(const struct xnnd_service *service, const struct xnnd_peer *peer);
/* @entry must be ready. */
cJSON *xnnd_report_info(const struct xnnd_entry *entry);
cJSON *xnnd_report_stats(const struct xnnd_service *service, const struct xnnd_peer *peer);
