--- JSON-RPC, a message a line, with a child process. Callbacks run on the main loop, in order.
local M = {}

---@class hermesd.Error
---@field code integer
---@field message string
---@field data? any

---@alias hermesd.Callback fun(err: hermesd.Error?, result: any)

---@class hermesd.Rpc
---@field private process vim.SystemObj
---@field private waiting table<integer, hermesd.Callback>
---@field private last_id integer
---@field private closed boolean
local Rpc = {}
Rpc.__index = Rpc

---@param message table
function Rpc:send(message)
  if not self.closed then
    message.jsonrpc = "2.0"
    self.process:write(vim.json.encode(message) .. "\n")
  end
end

---@param method string
---@param params table
---@param callback hermesd.Callback
function Rpc:request(method, params, callback)
  self.last_id = self.last_id + 1
  self.waiting[self.last_id] = callback
  self:send({ id = self.last_id, method = method, params = params })
end

--- No callback runs after this. A turn goes on in the daemon.
function Rpc:close()
  self.closed = true
  self.process:kill("sigterm")
end

---@param command string[]
---@param env table<string, string>
---@param on_message fun(message: table) Takes requests and notifications.
---@param on_exit fun(reason: string)
---@return hermesd.Rpc
function M.start(command, env, on_message, on_exit)
  ---@type table
  local self = setmetatable({ waiting = {}, last_id = 0, closed = false }, Rpc)
  local pieces = {}

  local take = vim.schedule_wrap(function(line)
    local ok, message = pcall(vim.json.decode, line, { luanil = { object = true } })
    if self.closed or not ok or type(message) ~= "table" then
      return
    elseif message.method then
      return on_message(message)
    end
    local callback = self.waiting[message.id]
    if callback then
      self.waiting[message.id] = nil
      callback(message.error, message.result)
    end
  end)

  local function read(_, data)
    for piece, ending in (data or ""):gmatch("([^\n]*)(\n?)") do
      pieces[#pieces + 1] = piece
      if ending ~= "" then
        take(table.concat(pieces))
        pieces = {}
      end
    end
  end

  local exited = vim.schedule_wrap(function(done)
    if self.closed then
      return
    end
    self.closed = true
    local said = vim.trim(done.stderr or ""):gsub("^hermesd: ", "")
    local reason = said ~= "" and said or ("%s ended with code %d."):format(command[1], done.code)
    for _, callback in pairs(self.waiting) do
      callback({ code = -32603, message = reason })
    end
    on_exit(reason)
  end)

  self.process = vim.system(command, { stdin = true, stdout = read, env = env }, exited)
  return self
end

return M
