--- A list of what the agent has learned, where each change can be reverted or accepted.
local panel = require("hermesd.panel")
local render = require("hermesd.render")
local session = require("hermesd.session")
local talk = require("hermesd.conversation")

local M = {}

local STATES = { applied = { "✓ ", "Done" }, suggested = { "? ", "Waiting" }, reverted = { "✗ ", "Muted" } }

function M.open()
  local buf = panel.buffer("learned")
  local win = vim.api.nvim_open_win(buf, true, { split = "below", win = -1, height = math.floor(vim.o.lines / 3) })
  local changes, by_line, unfolded = {}, {}, {}
  vim.bo[buf].bufhidden = "wipe"
  panel.plain(win)
  local keys = render.keys({ { "<CR>", "Diff" }, { "r", "Revert" }, { "a", "Accept or restore" }, { "q", "Close" } })
  vim.wo[win][0].cursorline, vim.wo[win][0].winbar = true, panel.bar({ { " Learned   ", "Agent" }, unpack(keys) })

  local function draw()
    local rows = changes[1] and {} or { { { "Nothing has been learned here yet.", "Muted" } } }
    by_line = {}
    for _, change in ipairs(changes) do
      local facts = ("  %s · %s %s · %s"):format(change.state, change.scope, change.kind, change.at:sub(1, 10))
      local summary = { (change.summary:gsub("\n", " ")), change.state == "reverted" and "Muted" or nil }
      local own = { { STATES[change.state] or STATES.applied, summary, { facts, "Muted" } } }
      if unfolded[change.id] then
        vim.list_extend(own, render.unified(("From: %s\n%s"):format(change.source, change.diff)))
      end
      for _, row in ipairs(own) do
        table.insert(rows, row)
        by_line[#rows] = change
      end
    end
    if vim.api.nvim_win_is_valid(win) then
      local cursor = vim.fn.line(".", win)
      panel.draw(buf, 0, rows)
      vim.api.nvim_win_set_cursor(win, { math.min(cursor, #rows), 0 })
    end
  end

  local function refresh()
    session.request("_hermesd/learned", { cwd = talk.id and talk.cwd or vim.fn.getcwd() }, function(result)
      changes = result.changes
      draw()
    end)
  end

  ---@param method? string Without one, the change is folded or unfolded.
  local function action(method)
    return function()
      local change = by_line[vim.fn.line(".")]
      if change and method then
        session.request(method, { id = change.id }, refresh)
      elseif change then
        unfolded[change.id] = not unfolded[change.id]
        draw()
      end
    end
  end

  panel.map(buf, {
    ["<CR>"] = { "Show or hide the diff", action() },
    r = { "Revert", action("_hermesd/revert") },
    a = { "Accept or restore", action("_hermesd/accept") },
    q = { "Close", "<Cmd>close<CR>" },
  })
  refresh()
end

return M
