#include "net/http_server.hpp"

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "net/http_stream.hpp"

namespace launch::net {
namespace {

namespace http = boost::beast::http;
using boost::system::error_code;

constexpr std::size_t kLongestPart = 8192;  // of a request: its header, or its body
constexpr std::size_t kMostVisits = 16;
constexpr Duration kLongestVisit = 5s;

bool has_hung_up(const error_code& error) {
  return error == http::error::end_of_stream || error == http::error::partial_message ||
         (error && error.category() == boost::system::system_category());
}

}  // namespace

/// What Beast works on. Its handlers share this, and touch the server only while the stream is
/// open.
struct HttpServer::Visit {
  Visit(os::Loop& loop, os::Fd socket) : stream(loop, std::move(socket)), limit(loop) {}

  HttpStream stream;
  os::Timer limit;
  boost::beast::flat_buffer buffer{2 * kLongestPart};
  http::request_parser<http::string_body> request;
  http::response<http::string_body> response;
};

HttpServer::HttpServer(os::Loop& loop, os::Fd listener, Handler handler)
    : loop_(loop),
      handler_(std::move(handler)),
      acceptor_(loop, std::move(listener), [this](os::Fd socket) { admit(std::move(socket)); }) {}

HttpServer::~HttpServer() {
  while (!visits_.empty()) end(*visits_.front());
}

void HttpServer::admit(os::Fd socket) {
  if (visits_.size() == kMostVisits) end(*visits_.front());
  const auto visit = visits_.emplace_back(std::make_shared<Visit>(loop_, std::move(socket)));
  visit->limit.start(kLongestVisit, [this, late = visit.get()] { end(*late); });
  visit->request.header_limit(kLongestPart);
  visit->request.body_limit(kLongestPart);
  http::async_read(visit->stream, visit->buffer, visit->request,
                   [this, visit](error_code error, std::size_t /*count*/) {
                     if (visit->stream.is_open()) has_hung_up(error) ? end(*visit) : answer(visit);
                   });
}

void HttpServer::answer(const std::shared_ptr<Visit>& visit) {
  const auto& request = visit->request.get();
  auto& response = visit->response;
  response.result(http::status::ok);
  response.set(http::field::content_type, "text/plain");
  response.keep_alive(false);
  response.body() = handler_({std::string(request.target()), request.body()});
  response.prepare_payload();
  if (request.method() == http::verb::head) response.body().clear();
  http::async_write(visit->stream, response,
                    [this, visit](error_code /*error*/, std::size_t /*count*/) {
                      if (visit->stream.is_open()) end(*visit);
                    });
}

void HttpServer::end(Visit& visit) {
  visit.limit.cancel();
  visit.stream.close();
  visits_.remove_if([ended = &visit](const auto& held) { return held.get() == ended; });
}

}  // namespace launch::net
