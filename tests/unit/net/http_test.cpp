#include <sys/socket.h>

#include "catch.hpp"
#include "net/http_client.hpp"
#include "net/http_server.hpp"

using namespace launch;
using namespace launch::net;

namespace {

constexpr Duration kPatience = 120s;

struct Port {
  os::Fd listener = os::listen_tcp("127.0.0.1", 0);
  Endpoint endpoint{"127.0.0.1", os::local_port(listener.get())};
};

/// Sends the same bytes to each client, whatever it asks.
struct Parrot {
  Parrot(os::Loop& loop, const std::string& bytes, bool hangs_up)
      : acceptor(loop, std::move(port.listener), [this, bytes, hangs_up](os::Fd socket) {
          os::write_all(socket.get(), bytes);
          if (hangs_up) ::shutdown(socket.get(), SHUT_WR);
          clients.push_back(std::move(socket));
        }) {}

  Port port;
  std::vector<os::Fd> clients;
  os::Acceptor acceptor;
};

HttpClient::Response post(os::Loop& loop, HttpClient& client, Duration limit = kPatience) {
  HttpClient::Response response;
  client.post("/path", "{}", limit, [&](const auto& got) {
    response = got;
    loop.stop();
  });
  loop.run();
  return response;
}

std::string echo(const HttpServer::Request& request) {
  return request.target + request.body;
}

/// All that the server sends in answer to these bytes.
std::string exchange(os::Loop& loop, const Endpoint& server, const std::string& request) {
  os::Fd socket;
  Dialer dialer(loop);
  dialer.dial(server, kPatience, [&](Dialer::Dialed outcome) {
    socket = std::move(outcome.socket);
    loop.stop();
  });
  loop.run();
  os::write_all(socket.get(), request);
  os::Watch watch(loop, socket.get());
  std::string answer;
  while (os::read_all(socket.get(), answer, 1 << 20) == EAGAIN) {
    watch.when_readable([&] { loop.stop(); });
    loop.run();
  }
  return answer;
}

}  // namespace

TEST_CASE("the HTTP client turns to the next server after a failure") {
  os::Loop loop;
  Port port;
  const HttpServer server(loop, std::move(port.listener), echo);
  HttpClient client(loop, {Port().endpoint, port.endpoint}, std::nullopt);
  CHECK(post(loop, client).problem == "Connection refused");
  for (int i = 0; i < 2; ++i) {
    const auto response = post(loop, client);
    CHECK((response.status == 200 && response.body == "/path{}"));
    CHECK(response.server == port.endpoint.text());
  }
  CHECK(client.own_address() == "127.0.0.1");
}

TEST_CASE("the HTTP client keeps its connection, and reads a body in chunks") {
  os::Loop loop;
  const std::string one =
      "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n";
  const Parrot server(loop, one + one, false);
  HttpClient client(loop, {server.port.endpoint}, std::nullopt);
  CHECK(post(loop, client).body == "ab");
  CHECK(post(loop, client).body == "ab");
  CHECK(server.clients.size() == 1);
}

TEST_CASE("the HTTP client says why it has no answer, and whether to try again") {
  const auto outcome = [](const std::string& bytes, bool hangs_up, Duration limit = kPatience) {
    os::Loop loop;
    const Parrot server(loop, bytes, hangs_up);
    HttpClient client(loop, {server.port.endpoint}, std::nullopt);
    const auto response = post(loop, client, limit);
    return response.body + response.problem + (response.rejected ? ", for good" : "");
  };
  CHECK(outcome("HTTP/1.0 200 OK\r\n\r\nto the end", true) == "to the end");
  CHECK(outcome("", true) == "it closed the connection");
  CHECK(outcome("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", true) ==
        "it closed the connection");
  CHECK(outcome("SSH-2.0-OpenSSH\r\n", false) == "it does not speak HTTP, for good");
  CHECK(outcome("", false, 10ms) == "it did not answer in 10ms");
}

TEST_CASE("the HTTP server answers anything, and HEAD without a body") {
  os::Loop loop;
  Port port;
  const HttpServer server(loop, std::move(port.listener), echo);
  CHECK(exchange(loop, port.endpoint, "GET /a HTTP/1.0\r\n\r\n").ends_with("\r\n\r\n/a"));
  CHECK(exchange(loop, port.endpoint, "HEAD /a HTTP/1.1\r\n\r\n").ends_with("Length: 2\r\n\r\n"));
  CHECK(exchange(loop, port.endpoint, "GET / HTTP/1.0\n\n").starts_with("HTTP/1.1 200 OK"));
}

TEST_CASE("an HTTP client and its server may go away at any turn of the loop") {
  bool answered = false;
  for (int turns = 0; !answered; ++turns) {
    os::Loop loop;
    Port port;
    auto server = std::make_optional<HttpServer>(loop, std::move(port.listener), echo);
    auto client = std::make_optional<HttpClient>(loop, std::vector{port.endpoint}, std::nullopt);
    client->post("/", "", kPatience, [&](const auto& response) {
      CHECK((client && response.status == 200));
      answered = true;
    });
    for (int turn = 0; turn < turns + 3; ++turn) {
      if (turn == turns) {
        client.reset();
        server.reset();
      }
      loop.post([&] { loop.stop(); });
      loop.run();
    }
  }
}
