#include "net/http_client.hpp"

#include <array>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/error.hpp"

namespace launch::net {
namespace {

namespace http = boost::beast::http;
using Step = ClientStream::Step;

constexpr std::size_t kMaxResponse = 8 << 20;

}  // namespace

struct HttpClient::Exchange {
  std::string unsent;
  std::string unparsed;
  http::response_parser<http::string_body> parser;
};

HttpClient::HttpClient(os::Loop& loop, std::vector<Endpoint> servers,
                       const std::optional<TlsFiles>& tls)
    : loop_(loop), servers_(std::move(servers)), dialer_(loop), timer_(loop) {
  if (tls) tls_.emplace(*tls);
}

HttpClient::~HttpClient() = default;

void HttpClient::post(std::string path, std::string body, Duration limit, Done done) {
  queue_.push_back({std::move(path), std::move(body), limit, std::move(done)});
  if (queue_.size() == 1) timer_.start({}, [this] { begin(); });
}

void HttpClient::begin() {
  const Request& request = queue_.front();
  const Endpoint& server = servers_[current_];
  exchange_ = std::make_unique<Exchange>();
  exchange_->parser.eager(true);
  exchange_->parser.body_limit(kMaxResponse);
  exchange_->unsent = sformat(
      "POST {} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\nContent-Length: "
      "{}\r\n\r\n{}",
      request.path, server.text(), request.body.size(), request.body);
  timer_.start(request.limit, [this, limit = request.limit] {
    fail(sformat("it did not answer in {}", format_duration(limit)), false);
  });
  if (stream_) return write();
  dialer_.dial(server, request.limit, [this](Dialer::Dialed outcome) {
    if (!outcome.socket) return fail(outcome.problem, false);
    if (const auto near = Address::near_end(outcome.socket.get())) {
      own_address_ = near->endpoint().host;
    }
    try {
      stream_.emplace(std::move(outcome.socket), tls_ ? &*tls_ : nullptr, servers_[current_].host);
    } catch (const Error& error) {
      return fail(error.what(), true);
    }
    watch_.emplace(loop_, stream_->fd());
    write();
  });
}

void HttpClient::write() {
  while (!exchange_->unsent.empty()) {
    const Step step = stream_->write(exchange_->unsent);
    // A server that refuses our certificate says so before it closes, which only a read shows.
    if (step.kind == Step::Kind::kEnded) break;
    if (stalled(step, &HttpClient::write)) return;
    exchange_->unsent.erase(0, step.count);
  }
  read();
}

void HttpClient::read() {
  auto& [unsent, unparsed, parser] = *exchange_;
  std::array<char, 16 << 10> buffer;
  while (!parser.is_done()) {
    const Step step = stream_->read(buffer);
    boost::beast::error_code error;
    if (step.kind == Step::Kind::kEnded && parser.is_header_done() && parser.need_eof()) {
      parser.put_eof(error);
      break;
    }
    if (stalled(step, &HttpClient::read)) return;
    unparsed.append(buffer.data(), step.count);
    while (!unparsed.empty() && !error && !parser.is_done()) {
      unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
    }
    if ((error && error != http::error::need_more) || unparsed.size() > kMaxResponse) {
      return fail("it does not speak HTTP", true);
    }
  }
  const int status = static_cast<int>(parser.get().result_int());
  complete({.status = status, .body = std::move(parser.get().body())}, parser.keep_alive());
}

bool HttpClient::stalled(const Step& step, void (HttpClient::*resume)()) {
  if (step.kind == Step::Kind::kWantsRead) {
    watch_->when_readable([this, resume] { (this->*resume)(); });
  } else if (step.kind == Step::Kind::kWantsWrite) {
    watch_->when_writable([this, resume] { (this->*resume)(); });
  } else if (step.kind != Step::Kind::kMoved) {
    fail(step.why, step.kind == Step::Kind::kRejected);
  }
  return step.kind != Step::Kind::kMoved;
}

void HttpClient::fail(const std::string& problem, bool rejected) {
  complete({.problem = problem, .rejected = rejected}, false);
}

void HttpClient::complete(Response response, bool keep_connection) {
  response.server = servers_[current_].text();
  const bool served = response.status == 200 || response.status == 404;
  if (!served) current_ = (current_ + 1) % servers_.size();
  if (!served || !keep_connection) {
    dialer_.cancel();
    watch_.reset();
    stream_.reset();
  }
  exchange_.reset();
  const Done done = std::move(queue_.front().done);
  queue_.pop_front();
  timer_.cancel();
  if (!queue_.empty()) timer_.start({}, [this] { begin(); });
  done(response);
}

}  // namespace launch::net
