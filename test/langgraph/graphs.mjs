// Real graphs, without a model.
import { Annotation, END, interrupt, START, StateGraph } from "@langchain/langgraph";

export const Notes = Annotation.Root({ notes: Annotation({ reducer: (a, b) => a.concat(b), default: () => [] }) });

/** `visit(name)` is awaited inside each node. */
export function fanOut(visit = () => undefined) {
  const graph = new StateGraph(Notes);
  for (const name of ["plan", "quick", "slow", "join"]) {
    graph.addNode(name, async () => {
      await visit(name);
      return { notes: [name] };
    });
  }
  return graph
    .addEdge(START, "plan")
    .addEdge("plan", "quick")
    .addEdge("plan", "slow")
    .addEdge(["quick", "slow"], "join")
    .addEdge("join", END);
}

export function withQuestion(visit = () => undefined) {
  const State = Annotation.Root({ draft: Annotation(), answer: Annotation() });
  const review = new StateGraph(State)
    .addNode("write", () => ({ draft: visit("write") ?? "a draft" }))
    .addNode("ask", () => ({ answer: interrupt("approve the draft?") }))
    .addEdge(START, "write")
    .addEdge("write", "ask");
  return new StateGraph(State).addNode("review", review.compile()).addEdge(START, "review");
}
