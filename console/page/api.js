// The token is kept for this tab alone, and sent only in a header.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const setToken = (token) => sessionStorage.setItem("token", token.replace(/[^ -~]/g, ""));

export async function call(method, path, query = {}, body = undefined) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  const response = await fetch(`${path.map(encodeURIComponent).join("/")}?${given}`, {
    method,
    headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` },
    body: body && JSON.stringify(body),
  });
  const answer = JSON.parse(await response.text(), keepLongIntegers);
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

// An id beyond 2^53 would be shown with other digits.
function keepLongIntegers(name, value, about) {
  const isLong = typeof value === "number" && /^-?\d{16,}$/.test(about?.source ?? "");
  return isLong && JSON.rawJSON ? JSON.rawJSON(about.source) : value;
}
