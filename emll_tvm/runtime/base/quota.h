/* A container may see many CPUs, and yet be allowed the time of only a few. */
#pragma once

/* The CPUs' worth of time that this process may use, rounded up. At most EMLL_MAX_THREADS. */
int emll_cpu_quota(void);
