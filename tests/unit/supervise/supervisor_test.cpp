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
const Event kAbandoned = event::Abandoned{{Cause::kSignal, 137}};
const Event kFailure = event::RankExited{Fate::kFailure};
const Event kSuccess = event::RankExited{Fate::kSuccess};

// Each action is one letter, in the order of the Action variant: Join, Alarm, Note, Look, Waiting,
// Signal, kill Trainers, Dismiss, Kill, Report, Forward, eXit.
constexpr std::string_view kActions = "JANLWSTDKRFX";

// A cell is the actions, and then the number of the next state if it changes. The states are:
// 0 joining, 1 running, 2 failing (a victim has died), 3 stopping, 4 forcing, 5 lingering (after a
// stop), 6 dismissing, 7 killing, 8 reporting, 9 backing off, 10 done. The tick is an hour later.
struct Row {
  Event event;
  std::string_view cells;
};
// clang-format off
const std::vector<Row> kTable{
  {event::Started{2},                                  "1   -    -    -    -    -    -    -  -   -   -"},
  {event::RanksMet{},                                  "-   A    A    -    -    -    -    -  -   -   -"},
  {kSuccess,                                           "-   A    A    -    -    -    -    -  -   -   -"},
  {kFailure,                                           "-   A2   A    -    -    -    -    -  -   -   -"},
  {event::RankExited{Fate::kVictim},                   "-   A2   -    -    -    -    -    -  -   -   -"},
  {event::Survivors{false},                            "-   -    AS3  -    -    -    -    -  -   -   -"},
  {event::TrainersGone{},                              "-   -    -    5    5    -    -    -  -   -   -"},
  {event::HelpersGone{},                               "-   -    -    -    -    K7   K7   -  -   -   -"},
  {event::Cleared{},                                   "-   -    -    -    -    -    -    R8 -   -   -"},
  {kTerm,                                              "X10 NAS3 NAS3 NA   NA   NA   NA   NA F   X10 -"},
  {event::Interrupted{{Cause::kSignal, 137}, SIGKILL}, "X10 NAK7 NAK7 NAK7 NAK7 NAK7 NAK7 NA X10 X10 -"},
  {event::Interrupted{{Cause::kHang, 124}},            "-   NAS3 NAS3 -    -    -    -    -  -   -   -"},
  {event::Interrupted{{Cause::kRestartRequest}},       "-   NAS3 NAS3 NA   NA   NA   NA   NA F   -   -"},
  {event::Interrupted{{}, SIGTERM, true},              "X10 NA2  NA   NA   NA   NA   NA   NA F   X10 -"},
  {kAbandoned,                                         "X10 NAK7 NAK7 NA   NA   NA   NA   NA X10 X10 -"},
  {event::Alarmed{Alarm::kRanksMet},                   "-   -    -    -    -    -    -    -  -   -   -"},
  {event::Alarmed{Alarm::kRankDone},                   "-   -    -    -    -    -    -    -  -   -   -"},
  {event::Alarmed{Alarm::kSuspicion},                  "-   2    -    -    -    -    -    -  -   -   -"},
  {event::Alarmed{Alarm::kFailure},                    "-   2    -    -    -    -    -    -  -   -   -"},
  {event::Alarmed{Alarm::kStop},                       "-   S3   S3   -    -    -    -    -  -   -   -"},
  {event::Alarmed{Alarm::kKill},                       "-   K7   K7   K7   K7   K7   K7   -  -   -   -"},
  {event::Judged{true, 1s},                            "-   -    -    -    -    -    -    -  9   -   -"},
  {event::Judged{false},                               "X10 -    -    -    -    -    -    -  X10 X10 -"},
  {event::Suspended{},                                 "-   -    -    -    -    -    -    -  -   -   -"},
  {event::Resumed{},                                   "-   -    -    -    -    -    -    -  -   -   -"},
  {event::Tick{},                                      "-   -    AS3  T4   K7   D6   K7   R8 -   J0  -"},
};
// clang-format on

// A supervisor on a fake clock.
struct Rig {
  explicit Rig(const job::SupervisionSpec& spec = {}) : supervisor(spec, now) {}

  std::string send(const Event& event) {
    std::string letters;
    for (const auto& action : supervisor.handle(event, now)) letters += kActions[action.index()];
    return letters;
  }
  std::string after(Duration time) {
    now += time;
    return send(event::Tick{});
  }
  void reach(State state) {
    const std::array<Event, 10> path{event::Started{3},
                                     event::RankExited{Fate::kVictim},
                                     event::Alarmed{Alarm::kStop},
                                     event::Tick{},
                                     event::TrainersGone{},
                                     event::Tick{},
                                     event::HelpersGone{},
                                     event::Cleared{},
                                     event::Judged{true, 1s},
                                     kTerm};
    for (int step = 0; step < static_cast<int>(state); ++step) {
      if (std::holds_alternative<event::Tick>(path.at(step))) now += 1min;
      send(path.at(step));
    }
    REQUIRE(supervisor.state() == state);
  }
  void succeed() {
    reach(State::kRunning);
    for (int rank = 0; rank < 3; ++rank) send(kSuccess);
    REQUIRE(supervisor.state() == State::kLingering);
  }

  TimePoint now;
  Supervisor supervisor;
};

}  // namespace

TEST_CASE("every state has a decided answer to every event") {
  for (std::size_t row = 0; row < kTable.size(); ++row) {
    auto cells = split(kTable[row].cells, ' ');
    std::erase(cells, "");
    REQUIRE(cells.size() == static_cast<std::size_t>(State::kDone) + 1);
    for (int state = 0; state < std::ssize(cells); ++state) {
      Rig rig;
      rig.reach(State{state});
      rig.now += 1h;
      std::string answer = rig.send(kTable[row].event);
      const int next = static_cast<int>(rig.supervisor.state());
      if (next != state) answer += std::to_string(next);
      CAPTURE(row, state);
      CHECK((answer.empty() ? "-" : answer) == cells[state]);
    }
  }
}

TEST_CASE("survivors that can notice a death get all of --linger") {
  Rig rig;
  rig.reach(State::kRunning);
  SECTION("they met here") {
    rig.send(event::RanksMet{});
    rig.send(kFailure);
    CHECK(rig.after(100ms).empty());
  }
  SECTION("they met on another node, where one died") {
    rig.send(event::Alarmed{Alarm::kRanksMet});
    rig.send(event::Alarmed{Alarm::kFailure});
    CHECK(rig.after(100ms).empty());
  }
  SECTION("a look shows it") {
    rig.send(kFailure);
    CHECK(rig.after(100ms) == "L");
    CHECK(rig.send(event::Survivors{true}).empty());
  }
  CHECK(rig.after(5s) == "W");
  CHECK(rig.send(kFailure).empty());  // which does not start the wait again
  CHECK(rig.after(4900ms - 1ns).empty());
  CHECK(rig.after(1ns) == "S");
}

TEST_CASE("those that cannot get the monitor interval") {
  const auto interval = GENERATE(Duration(0s), Duration(5s), Duration(1min));
  Rig rig({.monitor_interval = interval});
  rig.reach(State::kRunning);
  rig.send(kFailure);
  CHECK(rig.supervisor.deadline() == rig.now + interval);
  const std::string answer = rig.after(interval);
  CHECK((answer == "L" ? rig.send(event::Survivors{false}) : answer) == "S");
}

TEST_CASE("a short --blame-timeout does not cut survivors short") {
  Rig rig({.blame_timeout = 1s});
  rig.reach(State::kFailing);
  rig.send(event::RanksMet{});
  CHECK(rig.after(1s).empty());
  CHECK(rig.after(9s) == "AS");
}

TEST_CASE("with --linger 0 nobody is waited for") {
  Rig rig({.linger = 0s});
  rig.reach(State::kRunning);
  rig.send(event::RanksMet{});
  rig.send(kFailure);
  CHECK(rig.after(0s) == "S");
  rig.send(event::TrainersGone{});
  CHECK(rig.after(0s) == "D");
}

TEST_CASE("helpers are explained after a second, and then get SIGTERM and SIGKILL") {
  Rig rig;
  rig.succeed();
  CHECK(rig.after(1s) == "W");
  CHECK(rig.after(9s - 1ns).empty());
  CHECK(rig.after(1ns) == "D");
  CHECK(rig.after(5s - 1ns).empty());
  CHECK(rig.after(1ns) == "K");
}

TEST_CASE("a signal that ended the wrappers first still brings its grace") {
  Rig rig;
  rig.succeed();
  CHECK(rig.send(kTerm) == "NAS");
  CHECK(rig.after(1s) == "W");
  CHECK(rig.supervisor.deadline() == rig.now + 29s);
}

TEST_CASE("the front end's death kills helpers unless a stop is under way") {
  Rig rig;
  rig.succeed();
  CHECK(rig.send(kAbandoned) == "NAK");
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
  CHECK(rig.after(250ms).empty());
  CHECK(rig.send(kCtrlC) == "NA");  // a wrapper's copy
  CHECK(rig.send(kAbandoned) == "NA");
  CHECK(rig.after(4750ms - 1ns).empty());
  CHECK(rig.send(kTerm) == "NA");
  SECTION("by time") {
    CHECK(rig.after(1ns) == "T");
  }
  SECTION("by hand") {
    CHECK(rig.send(kCtrlC) == "NAK");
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
  Rig rig({.timeout = 2min + 500ms});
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
      history += rig.send(kTable[chance() % kTable.size()].event);
    }
    std::erase_if(history, [](char letter) { return !contains("KRX", {&letter, 1}); });
    const std::string rest = replace_all(history, "KR", "");
    CAPTURE(history);
    REQUIRE((rest.empty() || rest == "K" || rest == "X"));
  }
}
