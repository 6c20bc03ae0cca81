#include "base/text.hpp"

#include <csignal>

#include "base/signal_names.hpp"
#include "base/time.hpp"
#include "catch.hpp"

using namespace launch;

TEST_CASE("text is cut and joined byte by byte, whatever it holds") {
  using Words = std::vector<std::string>;
  CHECK(trim(" \t a b\r\n") == "a b");
  CHECK(trim(" \n").empty());
  CHECK(split("", ',').empty());
  CHECK(split(",a,,", ',') == Words{"", "a", "", ""});
  CHECK(split({"a\0b", 3}, '\0') == Words{"a", "b"});
  CHECK(join({"", "a", ""}, ", ") == ", a, ");
  CHECK(replace_all("a,,b", ",", ",,") == "a,,,,b");
  CHECK(upper("é-a\xff") == "é-A\xff");
}

TEST_CASE("integers are decimal and whole") {
  CHECK(parse_integer("010") == 10);
  CHECK(parse_integer(" +8 ") == 8);
  CHECK(parse_integer("-3") == -3);
  for (const char* bad : {"", "8x", "0x10", "1.0", "+-1", "99999999999999999999"}) {
    CHECK_FALSE(parse_integer(bad));
  }
}

TEST_CASE("durations are read with their units") {
  CHECK(parse_duration("90") == 90s);
  CHECK(parse_duration("1.5s") == 1500ms);
  CHECK(parse_duration("250ms") == 250ms);
  CHECK(parse_duration("10 M") == 10min);
  CHECK(parse_duration("2h") == 2h);
  for (const char* bad : {"", "s", "-1", "nan", "inf", "1e99", "5 weeks", "1h30m"}) {
    CHECK_FALSE(parse_duration(bad));
  }
}

TEST_CASE("quantities are written for people") {
  CHECK(format_duration(0s) == "0s");
  CHECK(format_duration(250ms) == "250ms");
  CHECK(format_duration(1540ms) == "1.5s");
  CHECK(format_duration(10min) == "10m");
  CHECK(format_duration(125min) == "2h5m");
  CHECK(format_bytes(512) == "512 B");
  CHECK(format_bytes(3ULL << 29) == "1.5 GiB");
  CHECK(format_ranges({7, 0, 1, 3, 4, 5, 6, 3}) == "0-1,3-7");
  CHECK(format_ranks({2}) == "rank 2");
}

TEST_CASE("substitution follows Python's Template") {
  const auto known = [](std::string_view name) {
    return name == "local_rank" ? std::optional<std::string>("3") : std::nullopt;
  };
  CHECK(substitute("a${local_rank}b $local_rank.", known) == "a3b 3.");
  CHECK(substitute("$$local_rank $$$local_rank", known) == "$local_rank $3");
  CHECK(substitute("$local_ranks ${x} ${local_rank $ ${} $", known) ==
        "$local_ranks ${x} ${local_rank $ ${} $");
}

TEST_CASE("printable text cannot drive a terminal") {
  CHECK(printable("\x1b[1;31mred\x1b[0m é\n") == "red é\n");
  CHECK(printable("\x1b]0;title\a\r") == "\\x1b]0;title\\x07\\x0d");
  CHECK(printable("\xff\xc2\x9b\xed\xa0\x80\xc3") == "\\xff\\xc2\\x9b\\xed\\xa0\\x80\\xc3");
  CHECK(printable("\xc0\xaf\xf4\x90\x80\x80\x7f") == "\\xc0\\xaf\\xf4\\x90\\x80\\x80\\x7f");
  CHECK(printable("\U0001F680\uFFFF") == "\U0001F680\\xef\\xbf\\xbf");
  CHECK(shorten("éééééé", 5) == "éé...");
}

TEST_CASE("a slip finds its nearest word, and nonsense finds none") {
  CHECK(nearest("tiemout", {"threads", "timeout"}) == "timeout");
  CHECK_FALSE(nearest("zzz", {"threads", "tee"}));
}

TEST_CASE("signals are named in any of the usual ways") {
  CHECK(parse_signal("SIGUSR1") == SIGUSR1);
  CHECK(parse_signal("term") == SIGTERM);
  CHECK(parse_signal("9") == SIGKILL);
  CHECK_FALSE(parse_signal("0"));
  CHECK(signal_name(SIGSEGV) == "SIGSEGV");
}
