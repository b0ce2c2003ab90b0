#include "quota.h"

#include <stdio.h>

#include "types.h"

enum { LONGEST_GROUP = 512 };

/* Leaves the numbers as they are if the file lacks them, as when it says "max". */
static void read_numbers(const char *group, const char *name, int numbers[2]) {
  char path[2 * LONGEST_GROUP];
  snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name);
  FILE *file = fopen(path, "re");
  if (!file) return;
  if (fscanf(file, "%d", &numbers[0]) == 1) (void)!fscanf(file, "%d", &numbers[1]);
  fclose(file);
}

/* Version 2 of control groups has one file, and version 1 has two. */
static int quota_of(const char *group) {
  int quota[3] = {0};
  read_numbers(group, "cpu.max", quota);
  read_numbers(group, "cpu.cfs_quota_us", quota);
  read_numbers(group, "cpu.cfs_period_us", quota + 1);
  return quota[0] > 0 && quota[1] > 0 ? (quota[0] - 1) / quota[1] + 1 : EMLL_MAX_THREADS;
}

/* Each group above ours limits us too. In a container, ours is usually mounted as the top. */
static int lowest_from(char *group) {
  int lowest = quota_of(group);
  for (char *slash; (slash = strrchr(group, '/')); lowest = (int)smaller(lowest, quota_of(group)))
    *slash = '\0';
  return lowest;
}

int emll_cpu_quota(void) {
  char line[LONGEST_GROUP], group[LONGEST_GROUP + 4] = "/cpu";
  int lowest = (int)smaller(lowest_from(group), EMLL_MAX_THREADS);
  FILE *file = fopen("/proc/self/cgroup", "re");
  while (file && fgets(line, sizeof line, file)) {
    line[strcspn(line, "\n")] = '\0';
    bool is_first_version = strstr(line, ":cpu,") || strstr(line, "cpu:");
    const char *path = strchr(line, '/');
    if (!path || !(is_first_version || strstr(line, "::"))) continue;
    snprintf(group, sizeof group, "%s%s", is_first_version ? "/cpu" : "", path);
    lowest = (int)smaller(lowest, lowest_from(group));
  }
  if (file) fclose(file);
  return lowest;
}
