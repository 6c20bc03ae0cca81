#include "job/secrets.hpp"

#include "base/text.hpp"
#include "catch.hpp"
#include "job/shown.hpp"

using namespace launch;
using Words = std::vector<std::string>;

namespace {

job::JobSpec job_with(const Words& args) {
  return {.program = {.name = "t.py", .args = args}};
}

std::string shown_line(const Words& args) {
  return join(job::shown_command(job_with(args), {}), " ").substr(5);
}

}  // namespace

TEST_CASE("a secret on the command line is hidden there, and where a rank prints it alone") {
  const std::vector<Words> lines{
      {"--hf-token=ZZsecret123"},
      {"--hfToken", "ZZsecret123", "--lr", "1"},
      {"+wandb.api_key=ZZsecret123"},
      {"--db", "postgres://me:ZZsecret123@db/x"},
      {"--cache=redis://:ZZsecret123@db:6379/0"},
      {"-u", "me:ZZsecret123@db:5432"},
      {"--data=https://x/y?a=1&token=ZZsecret123&b=2"},
      {"https://x/y?X-Amz-Signature=ZZsecret123"},
      {"--set=wandb.api_key=ZZsecret123"},
      {"--model_args", "pretrained=x,token=ZZsecret123,dtype=half"},
      {"--model_args", "token=ZZsecret123,pretrained=x"},
      {"--opts", "wandb.api_key", "ZZsecret123"},
      {"--json", R"({"hub": {"token": "ZZsecret123"}})"},
      {"-H", "Authorization: Bearer ZZsecret123"},
      {"-c", "HF_TOKEN=ZZsecret123 python3 t.py"},
      {"-c", "export PGPASSWORD='ZZsecret123'; python3 t.py"},
      {"-c", "python3 t.py --token ZZsecret123"},
  };
  for (const auto& args : lines) {
    INFO(join(args, " "));
    CHECK_FALSE(contains(shown_line(args), "ZZ"));
    CHECK(job::hide("got ZZsecret123.", job::secrets_of(job_with(args), {})) == "got (hidden).");
  }
}

TEST_CASE("a secret goes whole, and what is around it stays") {
  CHECK(shown_line({"--password", "a b,c", "x"}) == "--password (hidden) x");
  CHECK(shown_line({"--password=a b&c", "x"}) == "--password=(hidden) x");
  CHECK(shown_line({"s3://me:a/b@c@host/x"}) == "s3://me:(hidden)@host/x");
  CHECK(shown_line({"https://0123456789abcdef01234567@host/x"}) == "https://(hidden)@host/x");
  CHECK(shown_line({"http://a:1,http://u:p@b:2"}) == "http://a:1,http://u:(hidden)@b:2");
  CHECK(shown_line({"-c", "A_KEY=12345678 run --n 1"}) == "-c A_KEY=(hidden) run --n 1");
  CHECK(shown_line({"--login", "hf_aBcDeFgHiJkLmNoPqRsT"}) == "--login (hidden)");
}

TEST_CASE("harmless arguments and errors stay as they are") {
  for (const Words& args : std::vector<Words>{{"--max-tokens", "12345678", "--sort-key", "loss"},
                                              {"--tokenizer", "gpt2-medium", "", "--token", "--x"},
                                              {"--password-file", "/run/secrets/db", "more"},
                                              {"http://host:8080/a@b", "me@host:/data", "a:1,b@c"}})
    CHECK(shown_line(args) == join(args, " "));
  for (const char* line :
       {"KeyError: 'encoder.weight'", "Missing key: encoder.weight", "unexpected token: something",
        "sorted(files, key=os.path.getmtime)", "argument --api-key: expected one argument"})
    CHECK(job::hide(line, {}) == line);
}

TEST_CASE("secrets are found in variables, and in all of a job's commands") {
  job::JobSpec spec = job_with({});
  spec.sidecars = {"sync --token ZZsidecar"};
  spec.rendezvous.endpoint = "https://root:ZZendpoint@etcd:2379";
  spec.roles = {job_with({"--secret", "ZZof-role"})};
  const Environment env{{"PGPASSWORD", "ZZpostgres"},
                        {"AWS_SECRET_ACCESS_KEY_2", "ZZamazon"},
                        {"HTTPS_PROXY", "http://me:ZZforproxy@proxy:3128"},
                        {"SSH_PRIVATE_KEY", "ZZline-one\nZZline-two"},
                        {"PWD", "/home/me/work"}};
  CHECK(job::hide("ZZsidecar ZZendpoint ZZof-role ZZpostgres ZZamazon ZZforproxy ZZline-two "
                  "/home/me/work",
                  job::secrets_of(spec, env)) ==
        "(hidden) (hidden) (hidden) (hidden) (hidden) (hidden) (hidden) /home/me/work");
}

TEST_CASE("a secret that only another node knows is hidden if it is printed with its name") {
  for (const char* line :
       {"PGPASSWORD=ZZ", "environ({'HF_TOKEN': 'ZZsecret123'})", "  api_key: ZZsecret123",
        R"({\"password\": \"ZZ\"})", "Command '['x', '--token', 'ZZsecret123']' failed",
        "+ x --token ZZsecret123", "cannot reach mysql://me:ZZ@db", "not 'root:ZZ@etcd:2379'",
        "GET /v1?key=ZZsecret123"}) {
    const std::string hidden = job::hide(line, {});
    INFO(hidden);
    CHECK_FALSE(contains(hidden, "ZZ"));
    CHECK(job::hide(hidden, {}) == hidden);
  }
}
