// The floor for any launcher: bench_vfork_loop COUNT PROGRAM starts them all, then waits.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  for (long left = std::strtol(argv[1], nullptr, 10); left > 0; --left) {
    if (vfork() == 0) {  // NOLINT(bugprone-unsafe-functions): it is what is measured
      execv(argv[2], argv + 2);
      _exit(127);
    }
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status;
  return failed == 0 ? 0 : 1;
}
