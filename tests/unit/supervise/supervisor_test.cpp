#include "supervise/supervisor.hpp"

#include <array>
#include <map>
#include <random>

#include "catch.hpp"

using namespace launch;
using namespace launch::supervise;
using State = Supervisor::State;

namespace {

const Event kTerm = event::Interrupted{{Cause::kSignal, 143}, SIGTERM};
const Event kCtrlC = event::Interrupted{{Cause::kSignal, 130}, SIGINT};

// In the order of the columns below.
const std::vector<Event> kEvents{event::Started{2},
                                 event::RankExited{Fate::kSuccess},
                                 event::RankExited{Fate::kFailure},
                                 event::RankExited{Fate::kVictim},
                                 event::GroupsEmpty{},
                                 event::Cleared{},
                                 kTerm,
                                 event::Interrupted{{Cause::kSignal, 137}, SIGKILL},
                                 event::Interrupted{{Cause::kHang, 124}, SIGTERM},
                                 event::Alarmed{Alarm::kRankDone},
                                 event::Alarmed{Alarm::kSuspicion},
                                 event::Alarmed{Alarm::kStop},
                                 event::Alarmed{Alarm::kKill},
                                 event::Judged{true, 1s},
                                 event::Judged{false},
                                 event::Suspended{},
                                 event::Resumed{},
                                 event::Tick{}};

// A supervisor on a fake clock. Each action is one letter, in the order of the Action variant.
struct Rig {
  explicit Rig(const job::SupervisionSpec& spec = {}) : supervisor(spec, now) {}

  std::string send(const Event& event) {
    std::string letters;
    for (const auto& action : supervisor.handle(event, now)) letters += "JANSKRFX"[action.index()];
    return letters;
  }
  std::string after(Duration time) {
    now += time;
    return send(event::Tick{});
  }
  void reach(State state) {
    const std::array<Event, 7> path{event::Started{3},
                                    event::RankExited{Fate::kVictim},
                                    event::Alarmed{Alarm::kStop},
                                    event::GroupsEmpty{},
                                    event::Cleared{},
                                    event::Judged{true, 1s},
                                    kTerm};
    for (int step = 0; step < static_cast<int>(state); ++step) send(path.at(step));
    REQUIRE(supervisor.state() == state);
  }

  TimePoint now;
  Supervisor supervisor;
};

}  // namespace

TEST_CASE("every state has a decided answer to every event") {
  // A cell is the actions (Join, Alarm, Note, Signal, Kill, Report, Forward, eXit), then the number
  // of the next state if it changes. The tick comes an hour later.
  // clang-format off
  const std::array<std::string_view, 8> table{
    // start ok fail victim empty clear term kill hang done suspect stop cut again end susp res tick
    "1 - -   -  -  -  X7   X7   -    - - -  -  - X7 - - -",    // 0 joining
    "- A AS3 A2 -  -  NAS3 NAK4 NAS3 - 2 S3 K4 - -  - - -",    // 1 running
    "- A AS3 -  -  -  NAS3 NAK4 NAS3 - - S3 K4 - -  - - AS3",  // 2 listening
    "- - -   -  K4 -  N    NK4  -    - - -  K4 - -  - - K4",   // 3 stopping
    "- - -   -  -  R5 N    N    -    - - -  -  - -  - - R5",   // 4 killing
    "- - -   -  -  -  F    X7   -    - - -  -  6 X7 - - -",    // 5 reporting
    "- - -   -  -  -  X7   X7   -    - - -  -  - X7 - - J0",   // 6 backing off
    "- - -   -  -  -  -    -    -    - - -  -  - -  - - -",    // 7 done
  };
  // clang-format on
  for (int state = 0; state < 8; ++state) {
    auto cells = split(table.at(state), ' ');
    std::erase(cells, "");
    REQUIRE(cells.size() == kEvents.size());
    for (std::size_t column = 0; column < cells.size(); ++column) {
      Rig rig;
      rig.reach(State{state});
      rig.now += 1h;
      std::string answer = rig.send(kEvents[column]);
      const int next = static_cast<int>(rig.supervisor.state());
      if (next != state) answer += std::to_string(next);
      CAPTURE(state, column);
      CHECK((answer.empty() ? "-" : answer) == cells[column]);
    }
  }
}

TEST_CASE("a running job needs no tick") {
  Rig rig;
  rig.reach(State::kRunning);
  CHECK_FALSE(rig.supervisor.deadline());
}

TEST_CASE("the grace is exact, and a second Ctrl-C ends it") {
  Rig rig({.shutdown_timeout = 5s});
  rig.reach(State::kRunning);
  CHECK(rig.send(kCtrlC) == "NAS");
  CHECK(rig.after(5s - 1ns).empty());
  CHECK(rig.send(kTerm) == "N");
  SECTION("by time") {
    CHECK(rig.after(1ns) == "K");
  }
  SECTION("by hand") {
    CHECK(rig.send(kCtrlC) == "NK");
  }
}

TEST_CASE("the exit timeout starts with the first success, and skips a suspension") {
  Rig rig({.exit_timeout = 10s});
  rig.reach(State::kRunning);
  CHECK(rig.send(event::RankExited{Fate::kSuccess}) == "A");
  rig.after(4s);
  CHECK(rig.send(event::RankExited{Fate::kSuccess}).empty());
  rig.send(event::Suspended{});
  CHECK(rig.after(1h).empty());
  rig.send(event::Resumed{});
  CHECK(rig.after(5s).empty());
  CHECK(rig.after(1s) == "NAS");
}

TEST_CASE("the time limit spans attempts and their back-off") {
  Rig rig({.timeout = 500ms});
  rig.reach(State::kBackingOff);
  CHECK(rig.after(500ms) == "X");
}

TEST_CASE("a signal that comes after the result overrules a restart") {
  Rig rig;
  rig.reach(State::kReporting);
  rig.send(kTerm);
  const auto actions = rig.supervisor.handle(event::Judged{true}, rig.now);
  CHECK(std::get<action::Exit>(actions.at(0)).why->exit_code == 143);
}

TEST_CASE(
    "in any order of events, ranks are killed before each report and nothing follows the exit") {
  std::mt19937 chance(1);
  for (int round = 0; round < 2000; ++round) {
    Rig rig({.timeout = 100s, .exit_timeout = 3s});
    std::string history;
    for (int step = 0; step < 40; ++step) {
      rig.now += std::chrono::seconds(chance() % 4);
      history += rig.send(kEvents[chance() % kEvents.size()]);
    }
    std::erase_if(history, [](char letter) { return !contains("KRX", {&letter, 1}); });
    const std::string rest = replace_all(history, "KR", "");
    CAPTURE(history);
    REQUIRE((rest.empty() || rest == "K" || rest == "X"));
  }
}
