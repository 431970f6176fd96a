/* log.h: lines on stderr, with priorities when that is the journal. */
#pragma once

#include <syslog.h>

#include "lib/base/macros.h"

/* Before any thread starts. Messages less urgent than @max_priority are dropped. */
void xnnd_log_init(int max_priority);
/* @priority is LOG_ERR to LOG_DEBUG. Control characters and broken UTF-8 are escaped. Not for workers. */
void xnnd_log(int priority, const char *format, ...) XNND_PRINTF(2, 3);
/* For whatever a client can cause: beyond a burst, these are counted instead of written. Thread: loop. */
void xnnd_log_limited(int priority, const char *format, ...) XNND_PRINTF(2, 3);
