#pragma once

#include <sys/types.h>

#include <optional>

/// Which user holds the other end of a TCP connection. There is none if that end has been closed,
/// or is on another machine.
namespace launch::os {

/// Asks the kernel, which takes microseconds, but knows only of our own network namespace.
std::optional<uid_t> owner_of_peer(int socket);

/// Reads the tables of every network namespace that /proc shows, which takes milliseconds.
std::optional<uid_t> search_for_owner_of_peer(int socket);

/// Whom the kernel names for a socket of ours; nobody in a sandbox that does not let us ask.
std::optional<uid_t> owner_of_own_sockets();

/// The user who would own the sockets that a process makes.
std::optional<uid_t> user_of(pid_t pid);

}  // namespace launch::os
