--- Carries the user's answer to a permission request or a question.
local notify = require("hermesd.notify")
local pause = require("hermesd.pause")
local render = require("hermesd.render")

local M = {}

---@class hermesd.Hunk
---@field id string
---@field path string
---@field oldStart integer
---@field oldText string
---@field newText string

---@param request hermesd.Request
---@return hermesd.Hunk[]
function M.hunks(request)
  return vim.tbl_get(request.params, "_meta", "hermesd", "hunks") or {}
end

--- Answers with the option of this kind. Hunks that the user has already decided keep their verdicts.
---@param request hermesd.Request
---@param kind "allow_once"|"allow_always"|"reject_once"|"reject_always"
---@param reason? string
function M.choose(request, kind, reason)
  local allows = vim.startswith(kind, "allow")
  if not request.params.options and allows then
    return M.pick(request)
  elseif not request.params.options then
    return request.respond({ action = "decline" })
  end
  local accepted, reasons = {}, {}
  for _, hunk in ipairs(M.hunks(request)) do
    if vim.F.if_nil(request.verdicts[hunk.id], allows) then
      table.insert(accepted, hunk.id)
    end
    if request.reasons[hunk.id] then
      table.insert(reasons, ("%s line %d: %s"):format(render.short(hunk.path), hunk.oldStart, request.reasons[hunk.id]))
    end
  end
  reasons[#reasons + 1] = reason
  if next(request.verdicts) and vim.endswith(kind, "once") then
    kind = accepted[1] and "allow_once" or "reject_once"
  end
  local option = vim.iter(request.params.options):find(function(offered)
    return offered.kind == kind
  end)
  if not option then
    return notify("This request does not offer that. :Hermes review lists what it does.")
  end
  local meta = {
    acceptedHunks = next(request.verdicts) and accepted or nil,
    feedback = table.concat(reasons, "\n"),
  }
  request.respond({ outcome = { outcome = "selected", optionId = option.optionId }, _meta = { hermesd = meta } })
end

--- Decides some hunks, and answers once none is left.
---@param request hermesd.Request
---@param hunks hermesd.Hunk[]
---@param accept boolean
---@param reason? string
function M.decide(request, hunks, accept, reason)
  for index, hunk in ipairs(hunks) do
    request.verdicts[hunk.id], request.reasons[hunk.id] = accept, index == 1 and reason or nil
  end
  if vim.tbl_count(request.verdicts) == #M.hunks(request) then
    M.choose(request, "allow_once")
  end
end

---@param on_reason fun(reason: string?) Does not run if the user backs out.
function M.ask_reason(on_reason)
  vim.ui.input({ prompt = "Reject, because: " }, function(reason)
    if reason then
      on_reason(reason ~= "" and reason or nil)
    end
  end)
end

---@param request hermesd.Request A question.
---@param text string A choice, its number, or anything else.
function M.reply(request, text)
  local choices = request.params.requestedSchema.properties.answer.enum
  local choice = not choices and text or vim.list_contains(choices, text) and text or choices[tonumber(text)]
  request.respond({ action = "accept", content = choice and { answer = choice } or { other = text } })
end

--- Offers the request's options in a picker.
---@param request hermesd.Request
function M.pick(request)
  local params = request.params
  if params.options then
    local function name(option)
      return option.name
    end
    local choose = pause.guarded(function(option)
      M.choose(request, option.kind)
    end)
    return vim.ui.select(params.options, { prompt = params.toolCall.title, format_item = name }, choose)
  end
  local reply = pause.guarded(function(text)
    M.reply(request, text)
  end)
  local choices = params.requestedSchema.properties.answer.enum
  if choices then
    vim.ui.select(choices, { prompt = params.message }, reply)
  else
    vim.ui.input({ prompt = params.message .. " " }, reply)
  end
end

return M
