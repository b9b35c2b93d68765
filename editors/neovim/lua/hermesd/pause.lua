--- Tells an answer from a key that was meant for something else. A quiet moment has to come between the two.
local notify = require("hermesd.notify")

local M = {}

-- Longer than the delay before a held key repeats, and than it takes to notice a question.
local PAUSE_NS = 700e6
local ends_at = 0
local typed = false -- Neovim is acting on a key, and not on a script.
local too_soon = false -- That key, or the one that began this command line, came within the pause.

---@return boolean
function M.is_over()
  return vim.uv.hrtime() >= ends_at
end

--- For when a question comes into view, or takes the place of another.
function M.restart()
  ends_at, too_soon = vim.uv.hrtime() + PAUSE_NS, true
end

---@param early boolean
---@return boolean admitted
local function admit(early)
  if early then
    notify("That came too soon to be an answer. Wait a moment, then try again.")
  end
  return not early
end

--- Whether the key or command that is running counts as an answer. If not, it tells the user.
---@return boolean
function M.admits_answer()
  return admit(typed and too_soon)
end

--- Guards the callback of a picker or a prompt against the keys that opened it.
---@param on_answer fun(answer: any)
---@return fun(answer: any)
function M.guarded(on_answer)
  local earliest = typed and vim.uv.hrtime() + PAUSE_NS or 0
  return function(answer)
    if answer and admit(vim.uv.hrtime() < earliest) then
      on_answer(answer)
    end
  end
end

vim.on_key(function(_, keys)
  if keys == "" then
    return
  elseif not M.is_over() then
    M.restart() -- So a held key, or typing that goes on, never gets through.
  elseif vim.fn.mode() ~= "c" then
    too_soon = false
  end
  typed = true
  vim.schedule(function()
    typed = false
  end)
end)

return M
