--- The plugin's Lua interface. Every other module is private.
local M = {}

--- Optional: without it, the defaults hold.
---@param options? hermesd.Options
function M.setup(options)
  require("hermesd.config").set(options or {})
end

--- For a statusline, such as "hermesd working 12% $0.04". Empty until a session is open.
---@return string
function M.status()
  local talk = require("hermesd.conversation")
  if not talk.id then
    return ""
  end
  return vim.trim(("hermesd %s %s"):format(talk.activity(), talk.meter()))
end

return M
