"""The style sheet of the process report."""

STYLE = """
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --line: #e3e6eb; --text: #1a2029; --quiet: #5c6675;
  --accent: #2f62d9; --bar: #a5bbf0; --track: #edf0f5; --late: #b4400f; --notice: #fdf1e3;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #0f1217; --card: #181c24; --line: #2a303b; --text: #e7eaf0; --quiet: #9aa4b4;
    --accent: #7ba2ff; --bar: #3d5591; --track: #242a35; --late: #ffa070; --notice: #35261a;
  }
}
* { box-sizing: border-box; margin: 0; padding: 0; print-color-adjust: exact; }
body {
  background: var(--page); color: var(--text);
  font: 15px/1.45 Inter, system-ui, -apple-system, "Segoe UI", sans-serif;
}
main { max-width: 72rem; margin: auto; padding: 2.5rem 1rem; display: grid; gap: 1rem; }
main > * { min-width: 0; }
header { margin-bottom: .5rem; }
h1 { font-size: 1.9rem; letter-spacing: -.02em; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; letter-spacing: -.01em; }
p, dt, .aside, footer, th { color: var(--quiet); }
.kicker {
  color: var(--accent); font-size: .75rem; font-weight: 600; letter-spacing: .08em;
  text-transform: uppercase;
}
section, .tiles > div, .notice {
  background: var(--card); border: 1px solid var(--line); border-radius: .65rem;
  padding: 1.1rem 1.35rem;
}
section > p, footer, dt, .tiles .aside, table, .more, .notice { font-size: .875rem; }
footer { text-align: center; padding-top: .5rem; }
.notice { background: var(--notice); overflow-wrap: anywhere; }
.notice summary { color: var(--late); font-weight: 600; cursor: pointer; }
.notice ul { margin: .5rem 0 0 1.2rem; }
.tiles { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)); }
.tiles dd { font-size: 1.9rem; font-weight: 600; letter-spacing: -.02em; }
.tiles .aside { font-weight: 400; letter-spacing: 0; }
.scroll { overflow-x: auto; margin-top: .9rem; }
.bars { display: flex; list-style: none; padding: 0 1.5rem 1.7rem; font-size: .75rem; }
.bars li {
  flex: 1 0 2.9rem; position: relative; display: flex; flex-direction: column;
  justify-content: end; padding: 0 2px; border-bottom: 1px solid var(--quiet); text-align: center;
}
.bars b { font-weight: 500; padding-bottom: .15rem; }
.bars i { background: var(--bar); border-radius: 4px 4px 0 0; }
.bars .median i { background: var(--accent); }
.bars span {
  position: absolute; top: 100%; left: 0; transform: translateX(-50%); padding-top: .4rem;
  color: var(--quiet); white-space: nowrap;
  background: linear-gradient(var(--quiet), var(--quiet)) top / 1px .3rem no-repeat;
}
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th { font-size: .78rem; font-weight: 500; white-space: nowrap; }
th, td { padding: .45rem .6rem; text-align: left; }
th:first-child, td:first-child { padding-left: 0; }
th:last-child, td:last-child { padding-right: 0; }
td { border-top: 1px solid var(--line); }
.name, .id { overflow-wrap: anywhere; min-width: 11rem; }
.id { min-width: 7rem; }
.date { white-space: nowrap; color: var(--quiet); }
.number { text-align: right; white-space: nowrap; width: 5.5rem; }
.share { width: 12rem; min-width: 10rem; padding-left: 1.75rem; }
strong { font-weight: 600; }
.late { color: var(--late); }
.meter { display: flex; align-items: center; }
.meter span { flex: 1; background: var(--track); border-radius: 4px; overflow: hidden; }
.meter i { display: block; height: .5rem; background: var(--accent); }
.meter b { width: 3.6rem; text-align: right; font-weight: 400; }
.chips { display: flex; flex-wrap: wrap; gap: .4rem; list-style: none; margin-top: .6rem; }
.chips li {
  background: var(--track); border-radius: 1rem; padding: .15rem .7rem; font-size: .8rem;
  overflow-wrap: anywhere;
}
.note { margin-top: .6rem; }
.more {
  display: inline-flex; gap: .45rem; margin-top: .6rem; color: var(--accent); cursor: pointer;
}
section:has(.more input:not(:checked)) .rest { display: none; }
@media print {
  body { background: none; }
  tr, .bars, .tiles { break-inside: avoid; }
  .more { display: none; }
}
"""
