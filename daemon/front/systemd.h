/* systemd.h: socket activation, readiness, status text and the watchdog. Without a service manager it does nothing. */
#pragma once

#include "daemon/extension.h"

extern const struct xnnd_extension xnnd_systemd_extension;
