// Rewrites a source file so that it holds all of its mutants at once, each behind a probe (see probes.js).
//
// A mutant leaves out one statement or second look (`a ?? (yield* b)`), or gives one condition or `durable` option a
// fixed answer: the ways to lose a safeguard.
import ts from "typescript";

const Kind = ts.SyntaxKind;
/** The answer with which an operand no longer counts. */
const NEUTRAL = new Map([
  [Kind.AmpersandAmpersandToken, true],
  [Kind.BarBarToken, false],
]);
const COMPARISON = /^([=!]==|[<>]=?|instanceof|in)$/;
/** Nothing can tell an assertion that is left out, or a sync too many. */
const POINTLESS = /^(without (assert|super)\(|false for !(this\.)?store\.durable$|true for (this\.)?store\.durable$)/;

const bare = (node) => (ts.isParenthesizedExpression(node) ? bare(node.expression) : node);
const isLogical = (node) => ts.isBinaryExpression(node) && NEUTRAL.has(node.operatorToken.kind);
const isNegation = (node) => ts.isPrefixUnaryExpression(node) && node.operator === Kind.ExclamationToken;
const isComparison = (node) => ts.isBinaryExpression(node) && COMPARISON.test(node.operatorToken.getText());
const isSecondLook = (node) =>
  node.parent.operatorToken?.kind === Kind.QuestionQuestionToken &&
  node.parent.right === node &&
  ts.isYieldExpression(bare(node));

/** Whether only the truth of the expression is used. */
function isTested(node) {
  const { parent } = node;
  if (ts.isIfStatement(parent) || isNegation(parent) || parent.condition === node) return true;
  if (ts.isWhileStatement(parent) || ts.isDoStatement(parent)) return true;
  return (ts.isParenthesizedExpression(parent) || isLogical(parent)) && isTested(parent);
}

function answersFor(node) {
  const { parent } = node;
  if (ts.isIfStatement(parent) && parent.expression === node) {
    // False would repeat the mutant that leaves the statement out.
    return !parent.elseStatement && ts.isExpressionStatement(parent.thenStatement) ? [true] : [true, false];
  }
  if (ts.isPropertyAssignment(parent) && parent.initializer === node && parent.name.getText() === "durable")
    return [false];
  if (ts.isConditionalExpression(parent) && parent.condition === node) return [true, false];
  if (isLogical(parent) && parent.operatorToken !== node) {
    const inner = bare(node);
    if (isLogical(inner) && inner.operatorToken.kind === parent.operatorToken.kind) return [];
    const isBoolean = isTested(node) || isComparison(inner) || isNegation(inner) || parent.left === node;
    return isBoolean ? [NEUTRAL.get(parent.operatorToken.kind)] : [];
  }
  return isComparison(node) && !isTested(node) && !ts.isParenthesizedExpression(parent) ? [true, false] : [];
}

/** Gives the new code, and a `{ key, file, line, change }` for each mutant. Probes are numbered from `firstId`. */
export function instrument(file, text, firstId) {
  const source = ts.createSourceFile(file, text, ts.ScriptTarget.Latest, true);
  const mutants = [];
  const insertions = [];

  function add(node, how, owner) {
    const change = `${how} ${node.getText().replace(/\s+/g, " ")}`;
    if (POINTLESS.test(change)) return [];
    // No line number, so that the key outlasts an edit elsewhere in the file.
    const name = `${file} ${owner} ${change}`;
    const key = `${name} ${mutants.filter((other) => other.name === name).length}`;
    const line = source.getLineAndCharacterOfPosition(node.getStart()).line + 1;
    return [firstId + mutants.push({ key, name, file, line, change }) - 1];
  }

  function wrappersOf(node, owner) {
    if (ts.isExpressionStatement(node)) {
      return add(node, "without", owner).map((id) => [`{ if (__probes.keeps(${id})) `, " }"]);
    }
    if (isSecondLook(node))
      return add(node, "without", owner).map((id) => [`(__probes.keeps(${id}) ? `, " : undefined)"]);
    return answersFor(node).flatMap((answer) =>
      add(node, `${answer} for`, owner).map((id) =>
        // A look at the disk can be a fence whatever its answer, so the mutant leaves out the look too.
        /\byield\b/.test(node.getText())
          ? [` (__probes.keeps(${id}) ? (`, `) : ${answer})`]
          : [` __probes.answers(${id}, ${answer}, (`, "))"],
      ),
    );
  }

  /** Code outside any function runs once, before a mutant can be switched on. */
  function visit(node, owner) {
    const wrappers = owner === undefined ? [] : wrappersOf(node, owner);
    for (const [before] of wrappers) insertions.push([node.getStart(), before]);
    const inner = ts.isFunctionLike(node) ? (owner ?? (node.name ?? node.parent.name)?.getText() ?? "") : owner;
    ts.forEachChild(node, (child) => visit(child, inner));
    for (const [, after] of wrappers.reverse()) insertions.push([node.end, after]);
  }

  visit(source, undefined);
  let [code, from] = ["", 0];
  for (const [at, insertion] of insertions) {
    code += text.slice(from, at) + insertion;
    from = at;
  }
  return { code: code + text.slice(from), mutants };
}
