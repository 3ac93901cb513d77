#pragma once

#include <cstddef>

namespace tachy::experiment::detail::report {

/// The groups beyond these are grey.
inline constexpr size_t kColours = 7;

/// The colours are Okabe and Ito's, which stay apart under colour blindness. The parts of a run's time are
/// told apart by lightness.
inline constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --faint: #5b6470; --rule: #e3e6ea; --grey: #a9b0b9;
  --blue: #0072b2; --warn: #7a4a00; --warn-page: #fff3d6;
  --p0: #9ecae9; --p1: #27496d; --p2: #5583b0; --p3: #e8b04b; --p4: #c9ced4 }
@media (prefers-color-scheme: dark) { :root { --page: #14171c; --ink: #e4e7eb; --faint: #9aa4b0; --rule: #2b313a; --grey: #606975;
  --blue: #2f8fd6; --warn: #f5cd7e; --warn-page: #372b12; --p0: #b5d9f2; --p1: #38669a; --p2: #6b9bc9; --p4: #59616c } }
section { --c: var(--grey); --band: 0; --width: 1 }
.g0 { --c: var(--blue) } .g1 { --c: #e69f00 } .g2 { --c: #009e73 } .g3 { --c: #cc79a7 }
.g4 { --c: #56b4e9 } .g5 { --c: #d55e00 } .g6 { --c: var(--ink) }
.g0, .g1, .g2, .g3, .g4, .g5, .g6 { --band: .18; --width: 2 }
* { box-sizing: border-box }
body { max-width: 1120px; margin: 0 auto; padding: 20px 16px 40px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 14px; font-weight: 400; color: var(--faint) }
h2 { margin: 8px 0; font-size: 24px }
h3 { margin: 24px 0 6px; font-size: 15px }
section + section { margin-top: 40px; padding-top: 24px; border-top: 2px solid var(--rule) }
p { margin: 6px 0 }
small, .note, summary { color: var(--faint); font-size: 13px; font-weight: 400 }
h3 small { margin-left: 6px }
details, footer { margin-top: 24px }
summary { cursor: pointer }
.warn { color: var(--warn); background: var(--warn-page) }
p.warn, ul.warn { margin: 10px 0; padding: 7px 12px; border-radius: 6px; list-style: none }
ul.warn { max-height: 14em; overflow-y: auto }
li { padding-left: 1em; text-indent: -1em }
.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
table.options { width: auto; min-width: 50% }
th, td { padding: 5px 10px; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap; font-weight: 400 }
thead th { color: var(--faint); font-size: 13px; vertical-align: bottom }
th:first-child, .left { text-align: left }
.plot { width: 20%; min-width: 110px }
.plot svg { display: block; width: 100%; height: 14px; overflow: visible }
.plot line { stroke: var(--c); stroke-width: 8; opacity: .3 }
.plot circle { fill: var(--c) }
.plot .mean { stroke: var(--ink); stroke-width: 2; opacity: 1 }
i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 2px; background: var(--c) }
.bar { display: flex; height: 12px }
.bar i { height: 100%; margin: 0; border-radius: 0 }
.legend span { display: inline-block; margin-right: 16px }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 0 16px }
figure { margin: 0; padding: 8px 14px 46px 54px }
figure > svg { display: block; width: 100%; height: 260px; overflow: visible }
figure line { stroke: var(--rule) }
figure text { fill: var(--faint); font-size: 12px; text-anchor: middle }
figure .y { text-anchor: end }
figure line.target { stroke: var(--faint); stroke-dasharray: 2 3 }
figure text.target { text-anchor: end }
path { fill: none; stroke: var(--c); stroke-width: var(--width); stroke-linejoin: round; stroke-linecap: round; vector-effect: non-scaling-stroke }
path.band { fill: var(--c); stroke: none; opacity: var(--band); pointer-events: none }
path.stray { stroke-width: 1.2; stroke-dasharray: 4 4 }
path.dot { stroke-width: 8 }
g { opacity: var(--shown, 1) }
section:has(g:hover, [tabindex]:hover, [tabindex]:focus) { --shown: .15 }
@media (max-width: 640px) {
  table, thead th { font-size: 12px }
  th, td { padding: 5px 4px }
  thead th, td.warn, td:nth-child(4) { white-space: normal; overflow-wrap: normal }
  h2 { font-size: 19px }
  .plot, thead i { display: none }
}
)";

}  // namespace tachy::experiment::detail::report
