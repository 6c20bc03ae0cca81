#include "job/shown.hpp"

#include "base/text.hpp"
#include "catch.hpp"

using namespace launch;

namespace {

// `last` is one more argument, which may hold spaces.
std::string run_name(const std::string& line, const std::string& last = "") {
  auto words = split(line, ' ');
  if (!last.empty()) words.push_back(last);
  return job::name_of({.program = {.name = words[0], .args = {words.begin() + 1, words.end()}}});
}

}  // namespace

TEST_CASE("a run is named after its script, behind any wrapper") {
  for (const char* line :
       {"src/train.py conf.py", "uv run train.py", "uv run --frozen train.py --config conf.py",
        "uv run --python python3.12 --with x train.py", "python -u train.py",
        "/opt/env/bin/python3.11 -X dev -W ignore train.py", "python -m cProfile -o out train.py",
        "env A=1 nsys profile python train.py", "nsys profile -o out --stats true python train.py",
        "numactl -m all python train.py", "conda run -n env python train.py",
        "accelerate launch --config_file a.yaml --multi_gpu train.py", "timeout 1h ./train.py",
        "apptainer exec --nv image.sif python train.py", "./bind.sh python -u train.py",
        "bash bind.sh python train.py", "some-profiler train.py"}) {
    INFO(line);
    CHECK(run_name(line) == "train");
  }
  for (const char* line : {"python -m pkg.train", "python -um pkg.train conf.py",
                           "python -mpkg.train", "uv run -m pkg.train"})
    CHECK(run_name(line) == "pkg.train");
  CHECK(job::name_of({.program = {.name = "pkg.train", .module = true}}) == "pkg.train");
}

TEST_CASE("a shell's line is named after the script that it runs") {
  for (const char* line :
       {"cd x && python train.py --lr 1", "source env.sh; A=1 exec python 'my dir/train.py'",
        "python prepare.py && python train.py 2>&1 | tee log; echo done # python x.py",
        "A=$(python port.py) $PYTHON -u train.py > log",
        "if [ $RANK = 1 ]; then exec python -m pdb train.py; else exec python train.py; fi"}) {
    INFO(line);
    CHECK(run_name("bash -euo pipefail -c", line) == "train");
  }
  CHECK(run_name("sh -lc", "cd x && ./trainer --config conf.py | tee log") == "trainer");
  CHECK(run_name("sh -c", "echo up; sleep 1") == "sh");
  CHECK(job::name_of(
            {.program = {.name = "sh", .args = {"-c", "exec python \"$@\"", "_", "train.py"}}}) ==
        "train");
}

TEST_CASE("a program of the user's own keeps its name, whatever its arguments are") {
  for (const char* line : {"./run.sh --config conf.py", "./run.sh conf.py 8", "bash run.sh",
                           "bash -x run.sh conf.py", "env A=1 ./run.sh --language python x"})
    CHECK(run_name(line) == "run.sh");
  for (const char* line : {"./trainer conf.py", "trainer --config conf.py",
                           "taskset -c 0-3 env A=1 trainer --config conf.py"})
    CHECK(run_name(line) == "trainer");
  CHECK(run_name("python -c", "import train") == "python");
}
