#include "supervise/phrases.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace launch::supervise {
namespace {

using enum Phrase::Sense;

constexpr Phrase kPhrases[] = {
    // gloo, in torch 2.13 and earlier.
    {kPeer, "closed by peer"},
    {kPeer, "reset by peer"},
    {kPeer, "failed to pass monitoredbarrier"},
    {kPeerIfInLibrary, "timed out"},
    {kPeerIfInLibrary, "broken pipe"},
    {kPeerIfInLibrary, "connection refused"},
    {kPeerIfInLibrary, "socket closed"},
    {kPeerIfInLibrary, "read error"},
    {kPeerIfInLibrary, "pair closure"},
    {kPeerIfInLibrary, "connectfullmesh"},
    {kLibrary, "gloo"},
    {kLibrary, "closed by peer"},
    {kLibrary, "monitoredbarrier"},

    // The NCCL backend of torch 2.14 and earlier. A stuck rank, too, prints that it has "received a
    // dump signal due to a collective timeout", so that says nothing.
    {kPeer, "collective operation timeout"},
    {kPeer, "collective timeout from this local rank"},
    {kPeer, "due to collective timeout or exception"},
    {kPeerIfInLibrary, "was aborted"},
    {kLibrary, "nccl"},
    {kLibrary, "collective operation"},

    // The NCCL backend of torch 2.15 and later, which aborts without an exception.
    {kPeer, "watchdog detected operation timeout"},

    // NCCL 2 itself.
    {kPeer, "remote process exited"},
    {kPeer, "ncclremoteerror"},
    {kPeer, "closed by remote peer"},

    // The store, in torch 2.
    {kPeerIfInLibrary, "wait timeout"},
    {kPeerIfInLibrary, "socket timeout"},
    {kPeerIfInLibrary, "failed to recv"},
    {kLibrary, "c10d"},
    {kLibrary, "tcpstore"},
    {kLibrary, "torch.distributed."},

    // CUDA, whose errors surface at whatever call comes next, or in NCCL's watchdog.
    {kOwn, "out of memory"},
    {kOwn, "device-side assert"},
    {kOwn, "illegal memory access"},
    {kOwn, "illegal instruction"},
    {kOwn, "misaligned address"},
    {kOwn, "uncorrectable ecc"},
};

// What stands before the milliseconds of a time-out: in gloo's, NCCL's and the store's words.
constexpr std::string_view kBeforeLimit[] = {"Timed out waiting ", ") ran for ",
                                             "wait timeout after "};

}  // namespace

Phrases known_phrases() {
  return kPhrases;
}

bool says(std::string_view line, Phrase::Sense sense, Phrases phrases) {
  const std::string text = lower(line);
  return std::ranges::any_of(phrases, [&](const Phrase& phrase) {
    return phrase.sense == sense && contains(text, phrase.words);
  });
}

bool is_about_peer(std::string_view line, Phrases phrases) {
  return says(line, kPeer, phrases) ||
         (says(line, kLibrary, phrases) && says(line, kPeerIfInLibrary, phrases));
}

Duration time_waited(std::string_view line) {
  for (const std::string_view words : kBeforeLimit) {
    const std::size_t at = line.find(words);
    if (at == std::string_view::npos) continue;
    const std::string_view rest = line.substr(at + words.size());
    const std::size_t end = std::min(rest.find_first_not_of("0123456789"), rest.size());
    const std::string_view unit = trim(rest.substr(end));
    if (unit.starts_with("ms") || unit.starts_with("milliseconds"))
      return parse_duration(std::string(rest.substr(0, end)) + "ms").value_or(Duration());
  }
  return {};
}

}  // namespace launch::supervise
