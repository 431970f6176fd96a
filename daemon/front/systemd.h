/* systemd.h: socket activation, readiness, status text and the watchdog. Without a service manager it does nothing. */
#pragma once

#include "daemon/models/models.h"

/* Zero it. It must outlive the loop. Thread: loop. */
struct xnnd_systemd {
	struct xnnd_models *models; /* NULL unless a manager wants to be notified */
	struct xnnd_loop *loop;
	struct xnnd_waiter phase_changed, models_changed;
	uv_timer_t timer;
	bool stuck;
	int spare_fd;
};

/* Sets *listening_fd if the manager has passed us a socket. */
int xnnd_systemd_start(struct xnnd_systemd *systemd, struct xnnd_models *models, int *listening_fd,
		       struct xnnd_error *err);
void xnnd_systemd_stop(struct xnnd_systemd *systemd);
