#pragma once

#include <sys/types.h>

namespace launch::os {

/// Makes a new child give way to others for the CPU, and the first to be killed for memory. It does
/// only what `restore_priority` may undo: few users may lower a nice value again.
void lower_priority(pid_t pid);

/// Gives all its threads, and those of its descendants, our own priority.
void restore_priority(pid_t pid);

}  // namespace launch::os
