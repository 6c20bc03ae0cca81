#include "supervise/failures.hpp"

#include "base/text.hpp"

namespace launch::supervise {
namespace {

constexpr int kAborted = 134;
constexpr const char* kOwnCode = "/code/model.py";
constexpr const char* kCollective = "/env/site-packages/torch/distributed/distributed_c10d.py";
constexpr const char* kBackward = "/env/site-packages/torch/autograd/graph.py";

std::string traceback(const std::string& error, const std::string& file = kOwnCode) {
  const std::string text =
      "Traceback (most recent call last):\n  File \"/code/run.py\", line 40, in <module>\n"
      "    train()\n  File \"" +
      file + "\", line 7, in call\n    work.wait()\n" + error;
  return "[rank@]: " + replace_all(text, "\n", "\n[rank@]: ") + "\n";
}

std::string boxed(const std::string& error, const std::string& file) {
  return "╭──── Traceback (most recent call last) ────╮\n│ " + file +
         ":7 in call │\n╰───────────╯\n" + error + "\n";
}

std::string logged(const std::string& text) {
  return "[rank@]:[E0301 09:00:00.123456789 ProcessGroupNCCL.cpp:700] " + text + "\n";
}

std::string uncaught(const std::string& what) {
  std::string text =
      "terminate called after throwing an instance of 'c10::Error'\n  what():  " + what +
      "\nException raised from check at Work.cpp:9 (most recent call first):\n";
  for (int frame = 0; frame < 30; ++frame)
    text += "frame #" + std::to_string(frame) +
            ": <unknown function> + 0x1f00 (0x7f00 in libtorch.so)\n";
  return text;
}

std::string repeated(const std::string& line, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += line;
  return text;
}

constexpr const char* kTimeOut =
    "[Rank @] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=912, "
    "OpType=ALLGATHER, NumelIn=64, NumelOut=512, Timeout(ms)=600000) ran for 60001@ milliseconds "
    "before timing out.";

// The ways in which a rank ends that has lost a peer.
std::vector<std::pair<std::string, Part>> victims() {
  const std::string gloo = "RuntimeError: [/src/gloo/transport/tcp/";
  return {
      {"NCCL's watchdog",
       {logged(kTimeOut) +
            uncaught(std::string("[PG ID 0 PG GUID 0(default_pg) Rank @] Process group "
                                 "watchdog thread terminated with exception: ") +
                     kTimeOut),
        kAborted}},
      {"NCCL's monitor",
       {logged(kTimeOut) +
            logged("Terminating the process after attempting to dump debug info, due "
                   "to collective timeout or exception."),
        kAborted}},
      {"the newer NCCL backend",
       {logged("[TC][rank=@] Operation timed out after 60070@ ms") +
            logged("[TC][rank=@] Aborting process on rank @ due to timeout - timeout watchdog "
                   "detected "
                   "operation timeout"),
        kAborted}},
      {"NCCL's remote error",
       {traceback("torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:268\n"
                  "ncclRemoteError: A call failed possibly due to a network error",
                  kCollective),
        1}},
      {"gloo's time-out",
       {traceback(gloo + "unbound_buffer.cc:78] Timed out waiting 1800000ms for recv operation",
                  kCollective),
        1}},
      {"gloo in backward",
       {traceback(gloo + "pair.cc:547] Connection closed by peer [10.0.0.@]:41", kBackward), 1}},
      {"the store",
       {traceback("torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /0",
                  kCollective),
        1}},
      {"rich",
       {boxed(gloo + "pair.cc:547] Connection closed by \npeer [10.0.0.@]:41", kCollective), 1}},
      {"an unknown backend's abort",
       {uncaught("fabric: operation 7@ was given up on port @"), kAborted}},
      {"an unknown backend's exception",
       {traceback("RuntimeError: fabric: no word from 10.0.0.@", kCollective), 1}},
  };
}

struct Fault {
  std::string name;
  Part part;
  std::string reason;
  bool shows_without_phrases = true;
};

std::vector<Fault> faults() {
  const std::string memory = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3 GiB";
  const std::string assertion = "CUDA error: device-side assert triggered";
  return {
      {"is stuck", {"step 911\n", std::nullopt, 1}, "likely cause"},
      {"is stuck, and hears of the time-out",
       {logged(
            "Received a dump signal due to a collective timeout from  rank 0 and we will try our "
            "best to dump the debug info."),
        std::nullopt},
       "likely cause"},
      {"leaves early", {"done\n", 0, 5}, "exited 0"},
      {"runs out of memory", {traceback(memory, kBackward), 1, 9}, "CUDA out of memory"},
      {"fails, and sticks at its exit", {traceback(memory), std::nullopt, 1}, "CUDA out of memory"},
      {"fails, and is slow to exit", {traceback("ValueError: no labels"), 1, 9, 5}, "no labels"},
      {"fails an assertion in a kernel",
       {repeated(
            "Loss.cu:250: nll_loss: block: [0,0,0], thread: [3,0,0] Assertion `t >= 0` failed.\n",
            100) +
            traceback("torch.AcceleratorError: " + assertion) + uncaught(assertion),
        kAborted, 9},
       "AcceleratorError: CUDA error: device-side assert"},
      {"fails with many lines",
       {traceback("ValueError: the config is wrong:\n" + repeated("a key is missing\n", 40)), 1, 9},
       "the config is wrong: a key is missing"},
      {"fails with a long line",
       {traceback("KeyError: " + repeated("layer.weight, ", 2000)), 1, 9},
       "KeyError: layer.weight"},
      {"fails in a box",
       {boxed("ValueError: this batch has \nno rows", kOwnCode), 1, 9},
       "batch has no rows"},
      {"fails in an exception group",
       {"  + Exception Group Traceback (most recent call last):\n  |   File \"run.py\", line 4, in "
        "main\n"
        "  | ExceptionGroup: tasks failed (1 sub-exception)\n  +-+---------------- 1 "
        "----------------\n"
        "    | Traceback (most recent call last):\n    |   File \"run.py\", line 2, in fetch\n"
        "    | OSError: no such shard\n    +------------------------------------\n",
        1, 9},
       "OSError: no such shard"},
      {"crashes", {"step 911\n", 139, 9}, "SIGSEGV"},
  };
}

}  // namespace

std::vector<Failure> failures() {
  std::vector<Failure> all;
  for (const auto& fault : faults()) {
    for (const auto& [way, victim] : victims())
      all.push_back({"one " + fault.name + "; the others fall by " + way,
                     fault.part,
                     {victim},
                     fault.reason});
  }
  const Part blocked{"step 911\n", std::nullopt, 1};
  for (const auto& fault : faults()) {
    if (fault.part.status.value_or(0) != 0)
      all.push_back(
          {"one " + fault.name + "; the others wait", fault.part, {blocked}, fault.reason});
  }
  const Part stuck = faults()[0].part;
  all.push_back({"one is stuck; another has only announced its time-out",
                 stuck,
                 {{logged(kTimeOut), std::nullopt}, victims()[0].second},
                 "likely cause",
                 false});
  all.push_back({"one loses its download",
                 {traceback("ConnectionResetError: [Errno 104] Connection reset by peer") +
                      "[rank@]:[W0301 09:00:00.1 ProcessGroupNCCL.cpp:1500] Warning: a leak\n",
                  1},
                 {blocked},
                 "ConnectionResetError"});
  return all;
}

}  // namespace launch::supervise
