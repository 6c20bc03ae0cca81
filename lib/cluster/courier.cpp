#include "cluster/courier.hpp"

#include <unistd.h>

#include <algorithm>

#include "net/sha256.hpp"
#include "rpc/wire.hpp"

namespace launch::cluster {
namespace {

constexpr std::uint64_t kChunkSize = 1 << 20;

std::string read_chunk(int fd, std::uint64_t size, std::uint64_t offset) {
  std::string chunk(std::min(kChunkSize, size - std::min(offset, size)), '\0');
  for (std::size_t filled = 0; filled < chunk.size();) {
    const auto got = ::pread(fd, &chunk[filled], chunk.size() - filled, offset + filled);
    if (got <= 0) throw system_failure("read it", got == 0 ? EIO : errno);
    filled += got;
  }
  return chunk;
}

}  // namespace

/// One payload on its way here. One chunk is being fetched while the last is being written.
struct Courier::Transfer {
  rpc::Peer source;
  std::vector<PayloadInfo> wanted;  ///< the last is this one
  Done done;
  payload::Payload draft;
  net::Sha256 hash;
  std::string digest;
  std::string chunk;
  std::uint64_t requested = 0;
  std::uint64_t received = 0;
  bool writing = false;  ///< the pool has `draft` and `hash`
};

const payload::Payload* Courier::find(const std::string& name) const {
  const auto& all = payloads_.all();
  const auto found =
      std::find_if(all.begin(), all.end(), [&](const auto& held) { return held.name == name; });
  return found != all.end() ? &*found : nullptr;
}

const payload::Payload& Courier::requested(const std::string& name) const {
  const auto* payload = find(name);
  if (payload == nullptr) throw launcher_error("the first node does not have it");
  return *payload;
}

void Courier::serve(rpc::Service& service) {
  constexpr auto kOnLoop = rpc::Service::Runs::kOnLoop;
  service.handle(method::kPayloadDigest, kOnLoop, [this](const auto& in) { serve_digest(in); });
  service.handle(method::kReadPayload, kOnLoop, [this](const rpc::Request& in) {
    const auto part = rpc::unpack<PayloadInfo>(in.body());
    const auto& payload = requested(part.name);
    pool_.submit([in, fd = payload.fd.get(), size = payload.size, offset = part.size] {
      try {
        in.reply(read_chunk(fd, size, offset));
      } catch (const Error& error) {
        in.fail(error.what());
      }
    });
  });
}

void Courier::serve_digest(const rpc::Request& request) {
  const auto& payload = requested(request.body());
  Digest& digest = digests_[payload.name];
  if (!digest.value.empty()) return request.reply(digest.value);
  digest.waiting.push_back(request);
  if (digest.waiting.size() > 1) return;
  const auto value = std::make_shared<std::string>();
  offload(
      [value, cancelled = cancelled_, fd = payload.fd.get(), size = payload.size] {
        net::Sha256 hash;
        for (std::uint64_t at = 0; at < size && !*cancelled; at += kChunkSize) {
          hash.add(read_chunk(fd, size, at));
        }
        *value = hash.finish();
      },
      [&digest, value](const std::string& problem) {
        digest.value = *value;
        for (const auto& waiter : std::exchange(digest.waiting, {})) {
          problem.empty() ? waiter.reply(digest.value) : waiter.fail(problem);
        }
      });
}

void Courier::fetch(const rpc::Peer& source, std::vector<PayloadInfo> wanted, Done done) {
  cancel();
  std::erase_if(wanted, [this](const PayloadInfo& info) { return find(info.name) != nullptr; });
  if (wanted.empty()) return done({});
  const PayloadInfo next = wanted.back();
  transfer_ = std::make_shared<Transfer>(Transfer{source, std::move(wanted), std::move(done)});
  try {
    // It becomes a file's name.
    if (next.name.empty() || next.name.find_first_of("/.") != std::string::npos) {
      throw launcher_error("its name is malformed");
    }
    transfer_->draft = payloads_.begin(next.name, next.size);
  } catch (const Error& error) {
    return end(error.what());
  }
  request(method::kPayloadDigest, next.name, settings_.join_timeout, &Transfer::digest);
  advance();
}

void Courier::request(const char* name, std::string body, Duration limit,
                      std::string Transfer::* into) {
  transfer_->source.call(name, std::move(body), limit,
                         [this, weak = std::weak_ptr(transfer_), into](rpc::Result result) {
                           if (!transfer_ || weak.lock() != transfer_) return;
                           // A lost connection is dealt with as such, and cancels the fetch.
                           if (result.status == rpc::Result::Status::kClosed) return;
                           if (!result.ok()) return end(result.body);
                           if (result.body.empty()) return end("it is shorter than announced");
                           (*transfer_).*into = std::move(result.body);
                           advance();
                         });
}

void Courier::advance() {
  const auto transfer = transfer_;
  const PayloadInfo& info = transfer->wanted.back();
  if (!transfer->writing && !transfer->chunk.empty()) {
    transfer->writing = true;
    transfer->received += kChunkSize;
    offload(
        [transfer, chunk = std::exchange(transfer->chunk, {})] {
          transfer->hash.add(chunk);
          payload::Payloads::append(transfer->draft, chunk);
        },
        [this, transfer](const std::string& problem) {
          if (transfer != transfer_) return;
          transfer->writing = false;
          problem.empty() ? advance() : end(problem);
        });
  }
  if (transfer->requested == transfer->received && transfer->requested < info.size) {
    request(method::kReadPayload, rpc::pack(PayloadInfo{info.name, transfer->requested}),
            settings_.read_timeout, &Transfer::chunk);
    transfer->requested += kChunkSize;
  }
  if (transfer->writing || transfer->received < info.size || transfer->digest.empty()) return;
  try {
    if (transfer->hash.finish() != transfer->digest) throw launcher_error("its checksum differs");
    payloads_.seal(std::move(transfer->draft));
  } catch (const Error& error) {
    return end(error.what());
  }
  fetch(transfer->source, transfer->wanted, transfer->done);
}

void Courier::end(const std::string& problem) {
  const auto transfer = std::exchange(transfer_, nullptr);
  transfer->done(sformat("cannot fetch payload {}: {}", transfer->wanted.back().name, problem));
}

void Courier::offload(std::function<void()> work, Done then) {
  pool_.submit([&loop = loop_, cancelled = cancelled_, work = std::move(work),
                then = std::move(then)]() mutable {
    std::string problem;
    try {
      work();
    } catch (const std::exception& error) {
      problem = error.what();
    }
    work = nullptr;  // so that what it shares with `then` ends on the loop
    loop.post([cancelled, then = std::move(then), problem] {
      if (!*cancelled) then(problem);
    });
  });
}

}  // namespace launch::cluster
