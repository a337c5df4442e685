--- The report's style sheet.
return [[
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5d6877; --line: #dde2e8; --paper: #fff; --well: #f4f6f8;
  --good: #1f8a5b; --bad: #cc3d36; --live: #2f6fde; --wait: #e3b341; --off: #98a2ae }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #98a2ae; --line: #323a45; --paper: #14181e;
  --well: #1d232b; --good: #46b885; --bad: #f0726b; --live: #6a9df5; --wait: #9a7a2c } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1100px;
  margin: 0 auto; padding: 16px 24px 48px }
h1 { font-size: 22px; margin: 8px 0 2px } h2 { font-size: 16px; margin: 24px 0 6px } p { margin: 4px 0 }
p, figcaption, td { color: var(--soft) } a { color: var(--live) }
table { border-collapse: collapse } th, td { text-align: left; padding: 3px 14px 3px 0; overflow-wrap: anywhere }
tr { border-bottom: 1px solid var(--line) } tr:target { background: var(--well) }
.timeline { width: 100% } .timeline :is(th, td):last-child { width: 58%; padding-right: 0 }
.trial > * { padding-block: 0; font-size: 12px; font-weight: normal } .trial th { padding-left: 14px }
.track { position: relative; height: 16px } .tall { height: 60px } .trial .track { height: 8px }
.track i { position: absolute; top: 0; height: 100%; min-width: 2px; min-height: 1px }
.ticks { display: flex; justify-content: space-between; font-weight: normal; color: var(--soft) }
.legend { text-align: right } .legend i { display: inline-block; width: 10px; height: 10px; margin: 0 4px 0 14px }
i { background: currentColor } .Succeeded { color: var(--good) } .Failed { color: var(--bad) }
.Running { color: var(--live) } .Waiting { color: var(--wait) } .Cancelled, .Detached { color: var(--off) }
pre { background: var(--well); padding: 8px 12px; margin: 4px 0 10px; white-space: pre-wrap; overflow-wrap: anywhere }
summary { cursor: pointer } .row { display: flex; flex-wrap: wrap; gap: 8px 24px; align-items: start }
figure { margin: 0; width: 330px } svg { overflow: visible } svg text { font-size: 11px; fill: var(--soft); text-anchor: middle }
svg .y { text-anchor: end } line { stroke: var(--line) } rect, circle { fill: var(--live) } circle { opacity: .75 }
circle.best { fill: var(--good); opacity: 1; r: 5px } circle.EarlyStopped { fill: var(--off) }
path { fill: none; stroke: var(--good); stroke-width: 1.5 }
]]
