#include "cluster/user_check.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "base/log.hpp"
#include "net/address.hpp"
#include "os/procfs.hpp"
#include "os/socket_owner.hpp"

namespace launch::cluster {
namespace {

// A refusal takes a search of /proc, so it stands for a while, and a flood cannot hold up the loop.
constexpr Duration kRefusalStands = 1s;

bool left_without_a_word(int socket) {
  char first = 0;
  const auto got = ::recv(socket, &first, 1, MSG_PEEK | MSG_DONTWAIT);
  return got == 0 || (got < 0 && errno != EAGAIN);
}

}  // namespace

UserCheck::UserCheck() : users_{::geteuid(), 0} {}

bool UserCheck::admits(int socket) {
  const auto named = os::owner_of_peer(socket);
  if (named && users_.contains(*named)) return true;
  const auto far = net::Address::far_end(socket);
  if (!far || left_without_a_word(socket)) return false;
  const auto refusal = refused_until_.find(named);
  if (!kernel_names_owners() && far->is_local()) return true;
  if (refusal != refused_until_.end() && Clock::now() < refusal->second) return false;

  // A rank in a container may have a network of its own.
  const auto owner = named ? named : os::search_for_owner_of_peer(socket);
  if (owner && is_of_the_job(*owner)) return true;
  if (refusal == refused_until_.end()) {
    log::warn("refused a client of the store at {}, {}; a job of one node serves only its own user",
              far->endpoint().host,
              owner ? sformat("which belongs to user {}", *owner) : "whose user cannot be found");
  }
  refused_until_[named] = Clock::now() + kRefusalStands;
  return false;
}

bool UserCheck::kernel_names_owners() {
  if (kernel_names_owners_) return true;
  // Under fakeroot and its kin, this is not the user that we are told we are.
  const auto own = os::owner_of_own_sockets();
  if (own) users_.insert(*own);
  return kernel_names_owners_ = own.has_value();
}

bool UserCheck::is_of_the_job(uid_t user) {
  if (users_.contains(user)) return true;
  for (const pid_t pid : os::descendants_of(::getpid())) {
    if (os::user_of(pid) == user) return users_.insert(user).second;
  }
  return false;
}

}  // namespace launch::cluster
