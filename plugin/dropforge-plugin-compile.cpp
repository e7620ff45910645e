// The compiler's process, which the plugin starts. CompilerProcess.h says why there is one.
//
//   dropforge-plugin-compile FOLDER module [NAME VALUE]...   compiles FOLDER's model to a module
//   dropforge-plugin-compile FOLDER nodes COUNT              asks about each of the model's nodes
//
// Either way, it writes its messages to FOLDER's reply.

#include "lib/Support/PendingFile.h"
#include "plugin/CompilerProcess.h"
#include "plugin/Messages.h"

#include <iostream>

#include <unistd.h>

using namespace dropforge;
using namespace dropforge::plugin;

static std::vector<Message> compileModule(const std::vector<std::string> &arguments) {
  Settings settings;
  for (size_t next = 0; next + 1 < arguments.size(); next += 2)
    settings.set(arguments[next], arguments[next + 1]);
  Hooks hooks;
  hooks.spellOption = [](const OptionSetting &setting) {
    return std::string("the compiler's option ") + getOptionName(setting.option);
  };
  return compile({modelFile}, moduleFile, settings.compile, hooks).messages;
}

/// One message for each node, which is a remark if the compiler has the node's op.
static std::vector<Message> queryNodes(size_t count) {
  std::vector<Message> answers;
  for (size_t position = 0; position < count; ++position) {
    std::optional<Message> reason = queryNodeSupport({modelFile}, position).reason;
    bool isMissing = reason && (reason->code == DiagnosticCode::UnsupportedDomain ||
                                reason->code == DiagnosticCode::UnsupportedOp ||
                                reason->code == DiagnosticCode::UnsupportedOpset);
    answers.push_back(isMissing ? *reason : Message{Message::Remark, "", ""});
  }
  return answers;
}

int main(int argc, char **argv) try {
  if (argc < 3) {
    std::cerr << "This program is a part of Dropforge's plugin for ONNX Runtime.\n";
    return 2;
  }
  pid_t host = getppid();
  std::filesystem::current_path(argv[1]);
  std::vector<std::string> rest(argv + 3, argv + argc);
  std::vector<Message> messages = std::string_view(argv[2]) == "nodes"
                                      ? queryNodes(std::stoul(rest.at(0)))
                                      : compileModule(rest);
  // The user has never seen this file, so no message names it.
  std::string prefix = std::string(modelFile) + ": ";
  for (Message &message : messages)
    if (message.text.starts_with(prefix))
      message.text.erase(0, prefix.size());
  PendingFile reply(replyFile);
  reply.write([&](std::ostream &os) { os << encodeMessages(messages); });
  reply.commit();
  // A host that was killed cannot remove the folder, which holds the weights.
  if (getppid() != host)
    std::filesystem::remove_all(argv[1]);
  return 0;
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
