#include "plugin/OpTable.h"

#include "plugin/CompilerProcess.h"
#include "plugin/Messages.h"
#include "plugin/OnnxProto.h"

namespace dropforge::plugin {

static std::string getFullName(const Op &op) { return op.domain + ":" + op.name; }

OpTable::OpTable(Opsets versions, const cache::Cache &cache)
    : opsets(std::move(versions)), cache(cache),
      subject(cache::Hasher().add("ops").add(proto::encodeModel("", opsets)).finish()) {
  for (const Message &answer : decodeMessages(cache.findRecord(subject, {}).value_or("")))
    reasons[answer.node] = answer.text;
}

void OpTable::learn(const std::set<Op> &ops) {
  // The compiler looks for a node's op before all else, so these nodes need no inputs.
  std::vector<std::string> asked;
  proto::Writer graph;
  for (const Op &op : ops) {
    if (reasons.contains(getFullName(op)))
      continue;
    asked.push_back(getFullName(op));
    graph.add(proto::GraphNode,
              proto::Writer().add(proto::NodeOp, op.name).add(proto::NodeDomain, op.domain).take());
  }
  if (asked.empty())
    return;
  std::vector<std::string> answers =
      CompilerProcess().findMissingOps(proto::encodeModel(graph.take(), opsets), asked.size());
  for (size_t index = 0; index < asked.size(); ++index)
    reasons[asked[index]] = answers.at(index);

  std::vector<Message> record;
  record.reserve(reasons.size());
  for (const auto &[name, reason] : reasons)
    record.push_back({Message::Remark, reason, name});
  cache.storeRecord(subject, {}, encodeMessages(record));
}

std::string OpTable::findMissing(const std::set<Op> &ops) const {
  for (const Op &op : ops)
    if (const std::string &reason = reasons.at(getFullName(op)); !reason.empty())
      return reason;
  return "";
}

} // namespace dropforge::plugin
