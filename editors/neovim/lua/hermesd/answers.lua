--- Carries the user's answer to a permission request or a question.
local notify = require("hermesd.notify")
local pause = require("hermesd.pause")
local proposal = require("hermesd.proposal")
local talk = require("hermesd.conversation")

local M = {}

local BLURRED = "An edit of yours lies across the edge of that hunk. Take it out with e, or drop your edits with E."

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
  local accepted = {}
  for _, hunk in ipairs(proposal.hunks(request)) do
    accepted[#accepted + 1] = vim.F.if_nil(request.verdicts[hunk.id], allows) and hunk.id or nil
  end
  if next(request.verdicts) and vim.endswith(kind, "once") then
    kind = (accepted[1] or allows and next(request.edits)) and "allow_once" or "reject_once"
  end
  local option = vim.iter(request.params.options):find(function(offered)
    return offered.kind == kind
  end)
  if not option then
    return notify("This request does not offer that. :Hermes review lists what it does.")
  end
  local lands, rest =
    vim.startswith(kind, "allow"), vim.tbl_filter(proposal.undecided(request), proposal.hunks(request))
  if lands and not allows and not proposal.decide(request, rest, false) then
    return notify(BLURRED, vim.log.levels.WARN)
  end
  local meta = {
    acceptedHunks = next(request.verdicts) and accepted or nil,
    reasons = next(request.reasons) and request.reasons or nil,
    feedback = reason or request.feedback,
    editedFiles = lands and proposal.edited_files(request) or nil,
  }
  request.respond({
    outcome = { outcome = "selected", optionId = option.optionId },
    _meta = next(meta) and { hermesd = meta } or nil,
  })
end

--- Decides some hunks, and answers once none is left.
---@param request hermesd.Request
---@param hunks hermesd.Hunk[]
---@param accept boolean
---@param reason? string
---@return boolean done
function M.decide(request, hunks, accept, reason)
  if not proposal.decide(request, hunks, accept) then
    notify(BLURRED, vim.log.levels.WARN)
    return false
  end
  for index, hunk in ipairs(hunks) do
    request.reasons[hunk.id] = index == 1 and reason or nil
  end
  if vim.tbl_count(request.verdicts) == #proposal.hunks(request) then
    M.choose(request, "allow_once")
  end
  request.block = nil
  request.save_draft()
  pause.restart()
  talk.changed()
  return true
end

---@param reason? string|true True asks for one.
---@param verb string What the reason is for.
---@param on_reason fun(reason: string?) Does not run if the user backs out.
---@param default? string
function M.with_reason(reason, verb, on_reason, default)
  if reason ~= true then
    return on_reason(reason)
  end
  vim.ui.input({ prompt = verb .. ", because: ", default = default }, function(typed)
    if typed then
      on_reason(typed ~= "" and typed or nil)
    end
  end)
end

---@param request hermesd.Request
function M.reject_with_reason(request)
  M.with_reason(true, request.plan and "Keep planning" or "Reject", function(reason)
    M.choose(request, "reject_once", reason or "")
  end, request.feedback)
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
