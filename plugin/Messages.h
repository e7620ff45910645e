// The compiler's diagnostics as bytes, for the reply of its process and for the cache's records.

#ifndef DROPFORGE_PLUGIN_MESSAGES_H
#define DROPFORGE_PLUGIN_MESSAGES_H

#include "dropforge/Diagnostics.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <string_view>

namespace dropforge::plugin {

/// Leaves out the fix-its, which the text has too.
inline std::string encodeMessages(const std::vector<Message> &messages) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Message &message : messages) {
    writer.add_enum(1, message.severity);
    writer.add_string(2, message.text);
    writer.add_string(3, message.node);
    writer.add_enum(4, int(message.code));
  }
  return bytes;
}

inline std::vector<Message> decodeMessages(std::string_view bytes) {
  std::vector<Message> messages;
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    if (reader.tag() == 1)
      messages.push_back({Message::Severity(reader.get_enum()), "", ""});
    else if (reader.tag() == 2)
      messages.back().text = reader.get_string();
    else if (reader.tag() == 3)
      messages.back().node = reader.get_string();
    else
      messages.back().code = DiagnosticCode(reader.get_enum());
  }
  return messages;
}

} // namespace dropforge::plugin

#endif
