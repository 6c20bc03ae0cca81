#include "keep/buffer.hpp"

#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"

namespace launch::keep {
namespace {

// A state's plain values vary in size from step to step. Pages that are never touched cost nothing.
constexpr std::uint64_t kSlack = 1 << 20;

std::atomic<std::uint64_t> last_id = 0;

}  // namespace

std::shared_ptr<Buffer> Buffer::of_at_least(std::uint64_t size, std::shared_ptr<Buffer> reusable) {
  if (reusable && reusable->capacity() >= size) return reusable;
  reusable.reset();
  return std::make_shared<Buffer>(size + kSlack);
}

Buffer::Buffer(std::uint64_t capacity)
    : fd_(static_cast<int>(::syscall(SYS_memfd_create, "launch-kept-state", MFD_CLOEXEC))),
      id_(++last_id),
      capacity_(capacity) {
  if (!fd_ || ::ftruncate(fd_.get(), static_cast<off_t>(capacity)) != 0)
    throw system_failure("make memory for the kept state");
}

void Buffer::read(std::uint64_t offset, std::size_t size, std::string& bytes) const {
  bytes.resize(size);
  for (std::size_t done = 0; done < size;) {
    const auto got =
        ::pread(fd_.get(), &bytes[done], size - done, static_cast<off_t>(offset + done));
    if (got <= 0) throw system_failure("read the kept state", got == 0 ? EIO : errno);
    done += got;
  }
}

void Buffer::write(std::uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const auto put = ::pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put <= 0) throw system_failure("store the kept state");
    bytes.remove_prefix(put);
    offset += put;
  }
}

}  // namespace launch::keep
