#include "output/tail.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace launch::output {

void Tail::append(std::string_view bytes, double time) {
  constexpr std::size_t kMostPieces = 256;
  if (bytes.size() > kSize) bytes.remove_prefix(bytes.size() - kSize);
  // A line keeps the time at which it began, however many writes it took.
  const bool continues = !pieces_.empty() && !pieces_.back().bytes.ends_with('\n') &&
                         pieces_.back().bytes.size() < 512 && time - pieces_.back().time < 0.1;
  if (!continues) pieces_.push_back({time, ""});
  pieces_.back().bytes += bytes;
  size_ += bytes.size();
  while (size_ - pieces_.front().bytes.size() >= kSize || pieces_.size() > kMostPieces) {
    size_ -= pieces_.front().bytes.size();
    pieces_.pop_front();
  }
}

std::string Tail::text() const {
  std::string text;
  for (const auto& piece : pieces_) text += piece.bytes;
  return text;
}

double Tail::time_at(std::size_t offset) const {
  for (const auto& piece : pieces_) {
    if (offset < piece.bytes.size()) return piece.time;
    offset -= piece.bytes.size();
  }
  return 0;
}

std::string Tail::interleave(const Tail& a, const Tail& b) {
  std::vector<std::pair<double, std::string>> runs;
  for (const Tail* tail : {&a, &b}) {
    bool open = false;
    for (const auto& piece : tail->pieces_) {
      if (!open) runs.emplace_back();
      runs.back().first = piece.time;
      runs.back().second += piece.bytes;
      open = !piece.bytes.ends_with('\n');
    }
    if (open) runs.back().second += '\n';
  }
  std::stable_sort(runs.begin(), runs.end(),
                   [](const auto& x, const auto& y) { return x.first < y.first; });
  std::string text;
  for (const auto& run : runs) text += run.second;
  return text;
}

}  // namespace launch::output
