/* cores.h: how many workers suit this process. */
#pragma once

/* The cores in our affinity mask, but no more than our cgroups' CPU quotas pay for. At least 1. */
unsigned xnnd_usable_cores(void);

/* The tightest quota, rounded up to cores, of the groups that @cgroup_file lists under @mount; or UINT_MAX. */
unsigned xnnd_quota_cores(const char *cgroup_file, const char *mount);
