// A rank for the restart benchmark. It prints when it starts; rank 0 later prints when it dies.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace {

void stamp(const char* event) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  std::printf("%s %s %ld.%09ld\n", event, std::getenv("TORCHELASTIC_RESTART_COUNT"), now.tv_sec,
              now.tv_nsec);
  std::fflush(stdout);
}

bool is_zero(const char* variable) {
  return std::strtol(std::getenv(variable), nullptr, 10) == 0;
}

}  // namespace

int main() {
  stamp("start");
  if (!is_zero("TORCHELASTIC_RESTART_COUNT")) return 0;
  if (!is_zero("RANK")) pause();
  usleep(250'000);
  stamp("death");
  return 1;
}
