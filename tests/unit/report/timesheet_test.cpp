#include "report/timesheet.hpp"

#include "catch.hpp"
#include "supervise/judge.hpp"

using namespace launch;
using namespace launch::report;
using namespace launch::supervise;

namespace {

struct Job {
  explicit Job(bool meets_others = false) : sheet({}, meets_others) {}

  Job& at(Duration elapsed, Fact fact) {
    sheet.add({.moment = TimePoint(elapsed), .fact = std::move(fact)});
    return *this;
  }
  Job& at(Duration elapsed, Phase phase) { return at(elapsed, fact::PhaseChanged{phase}); }

  Timesheet sheet;
};

fact::Judged hung_for(Duration silence) {
  return {{.root_cause = {{.silence = silence}}}};
}

}  // namespace

TEST_CASE("every moment is booked once") {
  Job job(true);
  job.at(10s, fact::WorldFormed{}).at(11s, Phase::kRunning).at(30s, fact::UnderWay{});
  job.at(100s, Phase::kSuspended).at(107s, Phase::kRunning).at(300s, Phase::kStopping);
  job.at(302s, Phase::kFinished).at(302s, fact::AttemptEnded{.cut_short = true});
  job.at(305s, hung_for(60s)).at(305s, Phase::kWaiting).at(309s, Phase::kStarting);
  job.sheet.advance(TimePoint(310s));
  const TimeSpent time = job.sheet.sum();
  CHECK(time[Activity::kWaiting] == 11s);
  CHECK(time[Activity::kStartUp] == 20s);
  CHECK(time[Activity::kRunning] == 203s);
  CHECK(time[Activity::kSuspended] == 7s);
  CHECK(time[Activity::kHanging] == 60s);
  CHECK(time[Activity::kStopping] == 5s);
  CHECK(time[Activity::kBackOff] == 4s);
  CHECK(time.total() == 310s);
  CHECK(time.lost() == 107s);
}

TEST_CASE("a job still runs while the first node waits for the others to succeed") {
  Job job(true);
  job.at(0s, fact::WorldFormed{}).at(0s, Phase::kRunning).at(10s, Phase::kFinished);
  job.at(10s, fact::AttemptEnded{}).at(50s, fact::Judged{});
  CHECK(job.sheet.sum().lost() == 0s);
}

TEST_CASE("a hang is never longer than its attempt") {
  Job job;
  job.at(1s, fact::WorldFormed{}).at(2s, Phase::kRunning).at(10s, hung_for(1h));
  CHECK(job.sheet.sum()[Activity::kHanging] == 10s);
  CHECK(job.sheet.sum().total() == 10s);
}

TEST_CASE("the time for which ranks waited in vain counts as a hang") {
  const auto silence_after = [](const char* message) {
    const RankResult victim{.status = 1, .complaint = {{.message = message, .about_peer = true}}};
    return judge({{.ranks = {victim}}}, {}, {}).root_cause->silence;
  };
  CHECK(silence_after("[gloo] Timed out waiting 1800000ms for recv operation") == 30min);
  CHECK(silence_after("WorkNCCL(SeqNum=9, Timeout(ms)=600000) ran for 600012 milliseconds") ==
        600012ms);
  CHECK(silence_after("Timed out waiting 5 days for a miracle") == 0s);
  CHECK(silence_after("Connection closed by peer") == 0s);
}
