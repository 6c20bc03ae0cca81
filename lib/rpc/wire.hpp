#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/time.hpp"

/// Values as the bodies of messages. Numbers are variable-length and the rest is built from them.
/// A struct takes part by listing its members: `void fields(auto& each) { each(a, b); }`.
namespace launch::rpc {

class Packer {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  std::string take() { return std::move(bytes_); }

 private:
  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      auto rest = static_cast<std::uint64_t>(value);
      for (; rest >= 0x80; rest >>= 7) bytes_ += static_cast<char>(rest | 0x80);
      bytes_ += static_cast<char>(rest);
    } else {
      const_cast<T&>(value).fields(*this);  // one list serves both directions
    }
  }
  void put(Duration value) { put(value.count()); }
  void put(const std::string& value) {
    put(value.size());
    bytes_ += value;
  }
  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <typename T>
  void put(const std::vector<T>& values) {
    put(values.size());
    for (const T& value : values) put(value);
  }
  template <typename... T>
  void put(const std::variant<T...>& value) {
    put(value.index());
    std::visit([this](const auto& held) { this->put(held); }, value);
  }

  std::string bytes_;
};

/// Throws Error for bytes that no Packer wrote.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : bytes_(bytes) {}
  void operator()(auto&... values) { (get(values), ...); }
  void expect_end() const { expect(bytes_.empty()); }

 private:
  static void expect(bool right) {
    if (!right) throw launcher_error("it sent a malformed message");
  }
  std::uint64_t number() {
    std::uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      expect(!bytes_.empty() && shift < 64);
      const auto byte = static_cast<unsigned char>(bytes_.front());
      bytes_.remove_prefix(1);
      value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
  }
  template <typename T>
  void get(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      const std::uint64_t wide = number();
      value = static_cast<T>(wide);
      expect(static_cast<std::uint64_t>(value) == wide);
    } else {
      value.fields(*this);
    }
  }
  void get(Duration& value) {
    const std::uint64_t ticks = number();
    expect(std::cmp_less_equal(ticks, kLongestDuration.count()));
    value = Duration(ticks);
  }
  void get(std::string& value) {
    const std::uint64_t size = number();
    expect(size <= bytes_.size());
    value = bytes_.substr(0, size);
    bytes_.remove_prefix(size);
  }
  template <typename T>
  void get(std::optional<T>& value) {
    value.reset();
    if (number() != 0) get(value.emplace());
  }
  template <typename T>
  void get(std::vector<T>& values) {
    constexpr std::uint64_t kMaxCount = 1 << 20;
    const std::uint64_t count = number();
    expect(count <= bytes_.size() && count <= kMaxCount);
    values.resize(count);
    for (T& value : values) get(value);
  }
  template <typename... T>
  void get(std::variant<T...>& value) {
    const std::uint64_t index = number();
    expect(index < sizeof...(T));
    std::uint64_t at = 0;
    ((at++ == index ? get(value.template emplace<T>()) : void()), ...);
  }

  std::string_view bytes_;
};

std::string pack(const auto& value) {
  Packer packer;
  packer(value);
  return packer.take();
}

template <typename T>
T unpack(std::string_view bytes) {
  T value{};
  Unpacker unpacker(bytes);
  unpacker(value);
  unpacker.expect_end();
  return value;
}

}  // namespace launch::rpc
