//! The requests about a task. Any replica answers them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, AbortHandle, Abortable};
use futures::{StreamExt, TryStreamExt};
use mcplane_gateway::tasks::{Requestor, Task, TaskStatus};
use mcplane_gateway::{Code, Result};
use mcplane_mcp::json::{self, Object};
use mcplane_mcp::rpc::{self, Reply};
use mcplane_mcp::tasks::{CANCEL, GET, LIST, RESULT, UPDATE};
use tokio::time::timeout;

use super::forward::required;
use super::request::{Request, input_responses};
use super::task_runner::running_name;
use super::tasks::{has_legacy_tasks, require_declared};
use super::turn::{self, Output, Outputs};
use super::{McpService, adapt, refusal, task_wire};

/// How long an answer or a cancellation may take to reach the replica that runs the task.
const DELIVERY_LIMIT: Duration = Duration::from_secs(5);

pub fn is_method(request: &Request) -> bool {
    match &*request.method {
        GET | CANCEL | UPDATE if request.is_modern() => !request.context.endpoint.is_setup(),
        GET | CANCEL | LIST | RESULT => has_legacy_tasks(request.version, &request.context),
        _ => false,
    }
}

fn requestor_of(mcp: &McpService, request: &Request) -> Result<Requestor> {
    Ok(Requestor { auth: request.context.auth.clone(), conversation: request.conversation(&mcp.gateway)? })
}

/// For every method but `tasks/result`.
pub async fn answer(mcp: &McpService, request: &Request) -> Reply {
    require_declared(request)?;
    let params = request.params();
    let answered = async {
        let requestor = requestor_of(mcp, request)?;
        let id = || required(&params, "taskId");
        match &*request.method {
            GET => get(mcp, request, &requestor, &id()?).await,
            UPDATE => update(mcp, &requestor, &id()?, &params).await,
            CANCEL => cancel(mcp, request, &requestor, &id()?).await,
            LIST => list(mcp, &requestor).await,
            _ => Err(Code::InvalidRequest.because("This request cannot be part of a batch.")),
        }
    };
    match answered.await {
        Ok(result) => Ok(adapt::own(&result, request)),
        Err(problem) => refusal::reply(&problem, request),
    }
}

async fn get(mcp: &McpService, request: &Request, requestor: &Requestor, id: &str) -> Result<String> {
    let task = mcp.gateway.tasks.get(requestor, id).await?;
    let mut fields = task_wire::state(&task, request.is_modern());
    match task.status {
        _ if !request.is_modern() => {}
        TaskStatus::InputRequired => {
            let questions = task.questions.iter().map(|it| (&*it.key, &*it.method, &*it.params));
            fields.set("inputRequests", turn::input_requests(questions));
        }
        TaskStatus::Completed | TaskStatus::Failed => match mcp.gateway.tasks.reply(&task).await? {
            Ok(result) => fields.set("result", result),
            Err(error) => fields.set("error", error),
        },
        TaskStatus::Working | TaskStatus::Cancelled => {}
    }
    Ok(fields.to_json())
}

async fn update(mcp: &McpService, requestor: &Requestor, id: &str, params: &Object<'_>) -> Result<String> {
    let tasks = &mcp.gateway.tasks;
    let task = tasks.get(requestor, id).await?;
    let responses = input_responses(params.get("inputResponses"))?;
    if !task.takes_answers_from(requestor) {
        return Err(
            Code::Forbidden.because("Only the credential and the conversation that began a task can answer it.")
        );
    }
    for question in &task.questions {
        if let Some(response) = responses.get(&question.key) {
            mcp.answer(&task.credential, &json::quote(&question.key), Ok(response.into()))?;
        }
    }
    // Else the next poll would ask the user again.
    let is_taken = |task: &Task| task.questions.iter().all(|question| responses.get(&question.key).is_none());
    let _ = timeout(DELIVERY_LIMIT, tasks.get_when(requestor, id, is_taken)).await;
    Ok("{}".into())
}

async fn cancel(mcp: &McpService, request: &Request, requestor: &Requestor, id: &str) -> Result<String> {
    let tasks = &mcp.gateway.tasks;
    let mut task = tasks.get(requestor, id).await?;
    let was_running = !task.has_ended();
    if was_running {
        mcp.cancel(&task.credential, None, running_name(id))?;
        let late = |_| Code::Unavailable.because("The gateway that runs this task does not answer. Try again.");
        task = timeout(DELIVERY_LIMIT, tasks.get_when(requestor, id, Task::has_ended)).await.map_err(late)??;
    }
    match task.status {
        _ if request.is_modern() => Ok("{}".into()),
        TaskStatus::Cancelled if was_running => Ok(task_wire::state(&task, false).to_json()),
        _ => Err(Code::InvalidRequest.because("The task has already ended.")),
    }
}

async fn list(mcp: &McpService, requestor: &Requestor) -> Result<String> {
    let tasks = mcp.gateway.tasks.list(&requestor.auth.caller).await?;
    Ok(format!(r#"{{"tasks":{}}}"#, json::array(tasks.iter().map(|task| task_wire::state(task, false).to_json()))))
}

/// The legacy `tasks/result`: the task's questions as they come, and then its reply.
pub fn result(mcp: Arc<McpService>, request: Arc<Request>) -> Outputs {
    let (abort, registration) = AbortHandle::new_pair();
    let running = mcp.waiting.run(&request, abort);
    let refused = request.clone();
    let batches = stream::try_unfold(Some((mcp, request, BTreeSet::new(), running)), async |waiting| -> Result<_> {
        let Some((mcp, request, mut sent, running)) = waiting else { return Ok(None) };
        let outputs = next_outputs(&mcp, &request, &mut sent).await?;
        let goes_on = !matches!(outputs.last(), Some(Output::Reply(..)));
        Ok(Some((outputs, goes_on.then_some((mcp, request, sent, running)))))
    });
    let outputs = batches.into_stream().flat_map(move |batch| {
        stream::iter(batch.unwrap_or_else(|problem| vec![Output::Reply(refusal::reply(&problem, &refused), None)]))
    });
    Abortable::new(outputs, registration).boxed()
}

/// Waits for a change. `sent` has the keys of the questions that are open at the client.
async fn next_outputs(mcp: &McpService, request: &Request, sent: &mut BTreeSet<String>) -> Result<Vec<Output>> {
    let tasks = &mcp.gateway.tasks;
    let requestor = requestor_of(mcp, request)?;
    let params = request.params();
    let to_ask = |task: &Task| {
        let can_answer = request.context.takes_streams() && task.takes_answers_from(&requestor);
        Vec::from_iter(task.questions.iter().filter(|_| can_answer).cloned())
    };
    let has_news = |task: &Task| to_ask(task).iter().any(|question| !sent.contains(&question.key));
    let task = tasks.get_when(&requestor, &required(&params, "taskId")?, has_news).await?;
    let questions = to_ask(&task);
    // A client ignores this for a question that it has answered.
    let closed = sent.extract_if(.., |key| questions.iter().all(|question| question.key != *key));
    let mut outputs = Vec::from_iter(closed.map(|key| Output::Message(turn::withdrawal(&json::quote(&key)))));
    for question in questions.iter().filter(|question| sent.insert(question.key.clone())) {
        let params = task_wire::related(&turn::legacy_question(&question.params), &task);
        outputs.push(Output::Message(rpc::request(json::quote(&question.key), &question.method, &params)));
    }
    if task.has_ended() {
        outputs.push(Output::Reply(tasks.reply(&task).await?.map(|result| task_wire::related(&result, &task)), None));
    }
    Ok(outputs)
}
