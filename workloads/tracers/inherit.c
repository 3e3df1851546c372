/* heaptrack takes its variables out of the environment, and so would see only the shell that starts
 * a benchmark. Loaded before it, this keeps them there, so that every process is traced. */
#include <string.h>

extern char **environ;

int unsetenv(const char *name) {
  if (!strcmp(name, "LD_PRELOAD") || !strcmp(name, "DUMP_HEAPTRACK_OUTPUT") || !environ) return 0;
  size_t length = strlen(name);
  char **kept = environ;
  for (char **entry = environ; *entry; entry++)
    if (strncmp(*entry, name, length) || (*entry)[length] != '=') *kept++ = *entry;
  *kept = NULL;
  return 0;
}
